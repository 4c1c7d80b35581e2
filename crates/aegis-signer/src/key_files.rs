//! The key files: created on first use, and replaced only by a rotation or an archive operation.

use std::path::{Path, PathBuf};

use aegis_common::digest::decode_hex;
use aegis_common::error::{IoContext, NotFoundAsNone, Result};
use aegis_common::fs;
use aegis_common::problem::Problem;
use aegis_common::text::quote_shell_word;
use aegis_log::keys::{MAX_FILE_BYTES, PublicKey};
use aegis_log::replay_key::ReplayKey;
use zeroize::Zeroizing;

use crate::keys::{Keys, PrivateKey, generate_replay_key_pem};

#[derive(Clone)]
pub struct KeyFiles {
    pub private_key: PathBuf,
    pub public_key: PathBuf,
    pub replay_key: PathBuf,
    /// The file that the settings name for the private key, when it is missing and `private` is the log's key.
    pub missing_configured_key: Option<PathBuf>,
}

impl KeyFiles {
    /// Creates each missing file. If several processes race, all read the keys that were created first.
    pub fn open(&self) -> Result<Keys> {
        let private_key =
            read_or_create_key(&self.private_key, PrivateKey::read, || Ok(PrivateKey::generate()?.to_pem()))?;
        let replay_key = read_or_create_key(&self.replay_key, ReplayKey::read, generate_replay_key_pem)?;
        if !self.public_key.exists() {
            fs::write_new_file(&self.public_key, private_key.public_key().to_pem().as_bytes())?;
        }
        Ok(Keys { private_key, replay_key })
    }

    /// The problems with the files' modes, contents and paths.
    pub fn find_problems(&self) -> Vec<Problem> {
        let mode_problems = [&self.private_key, &self.replay_key].into_iter().filter_map(|path| {
            let mode = fs::get_mode(&path.metadata().ok()?).filter(|mode| mode & 0o077 != 0)?;
            let path = path.to_string_lossy();
            let command = format!("chmod 600 {}", quote_shell_word(&path));
            Some(Problem::with_command(format!("{path} has mode {mode:o}, so other users can open it"), command))
        });
        let mismatch_problem = match (PrivateKey::read(&self.private_key), PublicKey::read(&self.public_key)) {
            (Ok(private_key), Ok(public_key)) if private_key.public_key() != public_key => Some(Problem::new(
                format!(
                    "{} is not the public key of {}, so new entries will not verify",
                    self.public_key.display(),
                    self.private_key.display()
                ),
                "restore the matching pair, or run `aegis archive` to continue with this private key",
            )),
            _ => None,
        };
        let path_problem = self.missing_configured_key.iter().map(|configured_path| {
            let (configured_path, actual_path) = (configured_path.display(), self.private_key.display());
            Problem::new(
                format!("privateKeyPath names {configured_path}, which does not exist, so {actual_path} signs"),
                "move it, or correct the setting",
            )
        });
        mode_problems.chain(mismatch_problem).chain(path_problem).collect()
    }

    /// Saves a new key beside the current one, before the log names it.
    pub fn stage_successor_key(&self) -> Result<PrivateKey> {
        let key = PrivateKey::generate()?;
        fs::write_file_atomic(&self.get_successor_path(), key.to_pem().as_bytes())?;
        Ok(key)
    }

    pub fn read_successor_key(&self) -> Result<Option<PrivateKey>> {
        PrivateKey::read(&self.get_successor_path()).ignore_not_found()
    }

    /// Makes the staged key the current one. It can be repeated after a crash.
    pub fn promote_successor_key(&self, successor: &PrivateKey) -> Result<()> {
        self.write_public_key(&successor.public_key())?;
        std::fs::rename(self.get_successor_path(), &self.private_key).with_io_context("replace", &self.private_key)?;
        fs::sync_directory(fs::get_parent(&self.private_key))
    }

    /// Writes `key` to the public key file. The previous key is kept in a file named by its fingerprint.
    pub fn write_public_key(&self, key: &PublicKey) -> Result<()> {
        match PublicKey::read(&self.public_key).ignore_not_found()? {
            Some(old_key) if old_key == *key => return Ok(()),
            Some(old_key) => {
                fs::write_new_file(&self.get_retired_key_path(&old_key), old_key.to_pem().as_bytes())?;
            }
            None => {}
        }
        fs::write_file_atomic(&self.public_key, key.to_pem().as_bytes())
    }

    pub fn get_retired_key_path(&self, key: &PublicKey) -> PathBuf {
        fs::append_suffix(&self.public_key, &format!(".{}", key.fingerprint()))
    }

    /// Copies the replay key to a file named by its id, before [`Self::retire_replay_key`].
    pub fn back_up_replay_key(&self) -> Result<()> {
        let backup_path = self.get_retired_replay_path(ReplayKey::read(&self.replay_key)?.id());
        fs::write_file_atomic(&backup_path, &Zeroizing::new(fs::read_file(&self.replay_key, MAX_FILE_BYTES)?))
    }

    /// Removes the replay key if it has a backup, so that the next [`Self::open`] creates a new one. Idempotent.
    pub fn retire_replay_key(&self) -> Result<()> {
        match ReplayKey::read(&self.replay_key).ignore_not_found()? {
            Some(key) if self.read_retired_replay_key(key.id())?.is_some() => {
                std::fs::remove_file(&self.replay_key).with_io_context("remove", &self.replay_key)?;
                fs::sync_directory(fs::get_parent(&self.replay_key))
            }
            _ => Ok(()),
        }
    }

    pub fn read_retired_replay_key(&self, id: &str) -> Result<Option<ReplayKey>> {
        let is_valid_id = decode_hex::<4>(id.as_bytes()).is_some();
        if is_valid_id { ReplayKey::read(&self.get_retired_replay_path(id)).ignore_not_found() } else { Ok(None) }
    }

    fn get_retired_replay_path(&self, id: &str) -> PathBuf {
        fs::append_suffix(&self.replay_key, &format!(".{id}"))
    }

    fn get_successor_path(&self) -> PathBuf {
        fs::append_suffix(&self.private_key, ".next")
    }
}

fn read_or_create_key<K, P: AsRef<[u8]>>(
    path: &Path,
    read: fn(&Path) -> Result<K>,
    generate: fn() -> Result<P>,
) -> Result<K> {
    if let Some(key) = read(path).ignore_not_found()? {
        return Ok(key);
    }
    fs::write_new_file(path, generate()?.as_ref())?;
    read(path)
}
