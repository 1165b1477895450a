//! Stands in for `gpg` and `ssh-keygen`. All but signing with the person's key goes on to the real one.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use hotcell_protocol::message::lending::{LARGEST_SIGNED, SigningKey, Verdict, Wish};

use super::ask;

const LARGEST_KEY: u64 = 16 << 10;

/// Whether git starts the arguments of `ssh-keygen` or `gpg` with `option`.
pub fn is_for_a_signer(option: &OsStr) -> bool {
    ["-Y", "--status-fd=", "--keyid-format="]
        .iter()
        .any(|it| option.to_string_lossy().starts_with(it))
}

/// Takes the arguments that git gives to either program.
pub fn sign(arguments: &[OsString]) -> Result<()> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    let program = if words.first() == Some(&"-Y") { "ssh-keygen" } else { "gpg" };
    let mut own = Command::new(program);
    own.args(arguments);
    match (&words[..], arguments.last()) {
        (["-Y", "sign", "-n", "git", "-f", key, .., _], Some(file)) => {
            let payload = read_payload(File::open(file).context("cannot read what to sign")?)?;
            let content = File::open(key).and_then(|it| io::read_to_string(it.take(LARGEST_KEY)));
            if let Some(signature) = signed(SigningKey::Ssh((*key).into(), content.ok()), payload)?
            {
                let mut beside = file.clone();
                beside.push(".sig");
                return Ok(fs::write(beside, signature)?);
            }
        }
        // With another keyring, the person's name means another key.
        (["--status-fd=2", "-bsau", key], _) if std::env::var_os("GNUPGHOME").is_none() => {
            let payload = read_payload(io::stdin())?;
            let Some(signature) = signed(SigningKey::Gpg((*key).into()), payload.clone())? else {
                return feed(own, &payload);
            };
            io::stdout().write_all(&signature)?;
            // Git looks for this line of gpg's status.
            return Ok(io::stderr().write_all(b"\n[GNUPG:] SIG_CREATED D\n")?);
        }
        _ => {}
    }
    Err(own.exec()).with_context(|| format!("cannot run {program}"))
}

fn read_payload(source: impl Read) -> Result<Vec<u8>> {
    let mut payload = Vec::new();
    source.take(LARGEST_SIGNED as u64 + 1).read_to_end(&mut payload)?;
    ensure!(payload.len() <= LARGEST_SIGNED, "only {} MiB can be signed", LARGEST_SIGNED >> 20);
    Ok(payload)
}

/// None if the key is not the person's.
fn signed(key: SigningKey, payload: Vec<u8>) -> Result<Option<Vec<u8>>> {
    match ask(Wish::Sign { key, payload })?.0 {
        Verdict::Signed(signature) => Ok(Some(signature)),
        Verdict::NotTheirs => Ok(None),
        _ => bail!("hotcell gave no signature"),
    }
}

fn feed(mut gpg: Command, payload: &[u8]) -> Result<()> {
    let mut child = gpg.stdin(Stdio::piped()).spawn().context("cannot run gpg")?;
    // It says itself why it did not read.
    let _ = child.stdin.take().map(|mut input| input.write_all(payload));
    ensure!(child.wait()?.success(), "gpg failed");
    Ok(())
}
