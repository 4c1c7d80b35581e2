//! A valid policy selects the same files after it is serialized and parsed again.
#![no_main]

use std::path::Path;

use aegis::guard::policy::{Policy, read_targets, to_text};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (source, workspace) = (Path::new("policy.json"), Path::new("/workspace"));
    let Ok(policy) = Policy::parse(data, source, workspace) else { return };
    let targets: Vec<_> = read_targets(data, source).unwrap().into_iter().flatten().collect();
    let reparsed = Policy::parse(to_text(&targets).as_bytes(), source, workspace).unwrap();
    assert_eq!(policy.list_search_roots(|_| true).len(), reparsed.list_search_roots(|_| true).len());
    for key in policy.paths().chain(["SOUL.md", "memory/a.md", "a/.b/c.ts", "/etc/hosts"]) {
        assert_eq!(
            policy.find_target(key).map(|target| target.mode),
            reparsed.find_target(key).map(|target| target.mode)
        );
    }
});
