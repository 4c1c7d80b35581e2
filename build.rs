fn main() {
    napi_build::setup();
    // For scripts/declarations.js. Setting napi-derive's variable for all of Cargo would also recompile dependencies.
    println!("cargo::rerun-if-env-changed=AEGIS_TYPE_DEF_DIR");
    if let Ok(directory) = std::env::var("AEGIS_TYPE_DEF_DIR") {
        println!("cargo::rustc-env=NAPI_TYPE_DEF_TMP_FOLDER={directory}");
    }
    // lib/addon.js distinguishes builds by this id.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,--build-id=sha1");
    }
}
