mod inheriting;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use proptest::prelude::*;

use super::*;
use crate::testing::Repository;

const FILE: &str = ".vscode/tasks.json";

/// A repository whose first commit is the host's, and has "first" in `FILE`.
struct Lab {
    repository: Repository,
    history: History,
}

impl Lab {
    fn new(format: &str) -> Self {
        let repository = Repository::new(format);
        repository.commit(FILE, "first");
        Self { history: open(&repository), repository }
    }

    fn git(&self, words: &str) -> String {
        self.repository.git(words)
    }

    /// Makes a commit on top of HEAD that no ref points at.
    fn dangling(&self, content: &str) -> String {
        self.repository.write(FILE, content);
        self.git("add .");
        self.git(&format!("commit-tree -p HEAD -m a {}", self.git("write-tree")))
    }

    fn cell_points(&mut self, name: &str, id: &str) {
        let old = fs::read(self.repository.common().join(name)).unwrap_or_default();
        self.history.before_cell_writes(&old, format!("{id}\n").as_bytes()).unwrap();
        self.repository.write(&format!(".git/{name}"), format!("{id}\n"));
    }

    fn cell_commits(&mut self, content: &str) -> String {
        let id = self.dangling(content);
        self.cell_points(&self.git("symbolic-ref HEAD"), &id);
        id
    }

    /// Asks the history that has seen it all, and a later one, which must agree.
    fn vouches(&mut self, content: &str) -> bool {
        let ask = |it: &mut History| it.vouches(FILE.as_ref(), BlobKind::File, content.as_bytes());
        let answer = ask(&mut self.history);
        assert_eq!(ask(&mut open(&self.repository)), answer, "{content}");
        answer
    }

    fn object(&self, id: &str) -> PathBuf {
        self.repository.common().join("objects").join(&id[..2]).join(&id[2..])
    }

    fn log(&self) -> PathBuf {
        let logs = fs::read_dir(self.repository.top.with_file_name("logs")).unwrap();
        logs.map(|entry| entry.unwrap().path()).find(|path| path.is_file()).unwrap()
    }
}

fn open(repository: &Repository) -> History {
    History::open(&repository.top.with_file_name("logs"), &repository.common()).unwrap()
}

#[test]
fn a_cells_version_never_vouches_whatever_the_person_builds_on_it() {
    for format in ["sha1", "sha256"] {
        let mut lab = Lab::new(format);
        lab.repository.commit(FILE, "second");
        lab.cell_commits("cell");
        for step in [
            "status",
            "commit --allow-empty -m on-top",
            "switch -c branch",
            "update-ref refs/remotes/origin/main HEAD",
            "gc --prune=now",
        ] {
            lab.git(step);
            assert!(lab.vouches("first") && lab.vouches("second"), "{format}, {step}");
            assert!(!lab.vouches("cell") && !lab.vouches("unknown"), "{format}, {step}");
        }
        lab.repository.commit(FILE, "third");
        lab.repository.commit("other", "");
        lab.cell_commits("cell again");
        assert!(lab.vouches("third") && !lab.vouches("cell") && !lab.vouches("cell again"));
    }
}

#[test]
fn the_path_and_the_kind_must_match_but_not_the_line_ends() {
    let mut lab = Lab::new("sha1");
    std::os::unix::fs::symlink("a\n", lab.repository.top.join("link")).unwrap();
    lab.git("add link");
    lab.repository.commit("text", "a\n");
    lab.repository.write("run", "a\n");
    lab.git("add --chmod=+x run");
    lab.git("commit -m a");
    let kinds = [BlobKind::File, BlobKind::Executable, BlobKind::Symlink];
    for (path, actual) in ["text", "run", "link"].into_iter().zip(kinds) {
        for kind in kinds {
            let mut ask = |content: &[u8]| lab.history.vouches(path.as_ref(), kind, content);
            assert_eq!(ask(b"a\n"), kind == actual);
            assert_eq!(ask(b"a\r\n"), kind == actual && kind != BlobKind::Symlink);
        }
    }
    for path in ["other", "text/text", "", "/text", ".vscode"] {
        assert!(!lab.history.vouches(path.as_ref(), BlobKind::File, b"a\n"), "{path}");
    }
}

#[test]
fn the_persons_stashes_vouch_even_after_a_cell_dropped_them() {
    let mut lab = Lab::new("sha1");
    lab.cell_commits("cell");
    lab.repository.write(FILE, "stashed");
    lab.repository.write("new", "untracked");
    lab.git("stash -u");
    lab.repository.write(FILE, "stashed later");
    lab.git("stash");
    let old = fs::read(lab.repository.common().join("logs/refs/stash")).unwrap();
    lab.history.before_cell_writes(&old, b"").unwrap();
    lab.git("stash clear");
    assert!(lab.vouches("stashed") && lab.vouches("stashed later") && !lab.vouches("cell"));
    assert!(lab.history.vouches("new".as_ref(), BlobKind::File, b"untracked"));
}

#[test]
fn what_a_cell_fetched_is_its_own_whatever_the_dates() {
    let mut lab = Lab::new("sha1");
    let inner = lab.dangling("fetched");
    let (tree, who) = (lab.git("rev-parse HEAD^{tree}"), "a <a@a.test> 1 +0000");
    let old = format!("tree {tree}\nparent {inner}\nauthor {who}\ncommitter {who}\n\na\n");
    lab.repository.write("../commit", old);
    let tip = lab.git("hash-object -w -t commit ../commit");
    lab.cell_points("refs/remotes/origin/a/b", &tip.to_uppercase());
    lab.git(&format!("branch persons {inner}"));
    assert!(lab.vouches("first") && !lab.vouches("fetched"));

    lab.git(&format!("update-ref refs/remotes/origin/c {}", lab.dangling("pulled")));
    assert!(lab.vouches("pulled"));
}

#[test]
fn tags_and_locks_are_no_tips_and_packing_changes_no_side() {
    let mut lab = Lab::new("sha1");
    lab.git(&format!("tag -a -m a tagged {}", lab.dangling("tagged")));
    lab.git("pack-refs --all");
    lab.repository.write(".git/refs/heads/a.lock", lab.dangling("locked"));
    let persons = lab.dangling("persons");
    lab.git(&format!("branch persons {persons}"));
    let old = fs::read_to_string(lab.repository.common().join("packed-refs")).unwrap();
    let new = format!("{old}{persons} refs/heads/persons\n{} refs/heads/z\n", lab.dangling("cell"));
    lab.history.before_cell_writes(old.as_bytes(), new.as_bytes()).unwrap();
    lab.repository.write(".git/packed-refs", new);
    assert!(lab.vouches("first") && lab.vouches("persons"));
    assert!(!lab.vouches("tagged") && !lab.vouches("locked") && !lab.vouches("cell"));

    // Git reads this as a loose ref, and would pack it as one.
    let disguised = lab.dangling("disguised");
    lab.cell_points("refs/heads/b", &format!("{disguised} refs/tags/a"));
    lab.repository.write(".git/refs/heads/b", &disguised);
    assert!(!lab.vouches("disguised"));
}

#[test]
fn a_removed_or_replaced_object_makes_nothing_vouch() {
    let mut lab = Lab::new("sha1");
    let (first, cells) = (lab.git("rev-parse HEAD"), lab.cell_commits("cell"));
    let middle = lab.repository.commit("other", "1");
    lab.repository.commit("other", "2");
    fs::remove_file(lab.object(&middle)).unwrap();
    assert!(lab.vouches("first") && !lab.vouches("cell"));

    fs::remove_file(lab.object(&first)).unwrap();
    fs::copy(lab.object(&cells), lab.object(&first)).unwrap();
    lab.history = open(&lab.repository);
    assert!(!lab.vouches("first") && !lab.vouches("cell"));
}

#[test]
fn a_repository_that_a_cell_made_never_vouches_wherever_it_moves() {
    let mut lab = Lab::new("sha1");
    assert!(lab.vouches("first"));
    open(&lab.repository).mark_made_by_a_cell().unwrap();
    assert!(!lab.vouches("first"));
    let moved = lab.repository.top.with_file_name("moved");
    fs::rename(&lab.repository.top, &moved).unwrap();
    lab.repository.top = moved;
    assert!(!lab.vouches("first"));
    let error = lab.history.before_cell_writes(b"", b"").unwrap_err();
    assert!(error.to_string().ends_with("has moved"), "{error}");
}

#[test]
fn the_log_has_its_stored_form_and_survives_a_torn_line() {
    let mut lab = Lab::new("sha1");
    let (first, cells) = (lab.git("rev-parse HEAD"), lab.cell_commits("cell"));
    let sample = format!("hotcell tips 1\nhost {first}\ncell {cells}\n");
    assert_eq!(fs::read_to_string(lab.log()).unwrap(), sample);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&lab.log()), mode(lab.log().parent().unwrap())), (0o600, 0o700));

    fs::write(lab.log(), format!("{sample}cell 12")).unwrap();
    let next = lab.cell_commits("next");
    assert_eq!(fs::read_to_string(lab.log()).unwrap(), format!("{sample}cell {next}\n"));
    fs::remove_file(lab.log()).unwrap();
    assert!(lab.vouches("first") && !lab.vouches("next"));

    for ending in ["distrusted\n", "cell \0\0\n"] {
        fs::write(lab.log(), format!("{sample}{ending}")).unwrap();
        lab.history = open(&lab.repository);
        assert!(!lab.vouches("first"));
    }
    fs::write(lab.log(), "hotcell tips 2\n").unwrap();
    let error = open(&lab.repository).before_cell_writes(b"", next.as_bytes()).unwrap_err();
    assert!(error.to_string().contains("newer version"), "{error}");
}

#[test]
fn brains_that_fetch_at_once_take_none_of_each_others_tips_for_the_hosts() {
    let lab = Lab::new("sha1");
    std::thread::scope(|scope| {
        for brain in 0..4 {
            let (repository, mut history) = (&lab.repository, open(&lab.repository));
            scope.spawn(move || {
                for number in 1..=500 {
                    let id = format!("{brain}{number:039}\n");
                    history.before_cell_writes(b"", id.as_bytes()).unwrap();
                    repository.write(&format!(".git/refs/remotes/{brain}/{number}"), id);
                }
            });
        }
    });
    let log = fs::read_to_string(lab.log()).unwrap();
    assert_eq!((log.matches("\nhost ").count(), log.matches("\ncell ").count()), (1, 2000));
}

#[test]
fn a_long_history_is_read_once() {
    let mut lab = Lab::new("sha1");
    let commit = |number: usize| {
        let start = if number == 0 { "from refs/heads/main\n" } else { "" };
        format!(
            "commit refs/heads/long\ncommitter a <a@a.test> {} +0000\ndata 0\n{start}\
             M 644 inline {FILE}\ndata 4\n{number:04}\n",
            4_000_000_000 + number as u64
        )
    };
    lab.repository.write("../stream", (0..300).map(commit).collect::<String>());
    let stream = fs::File::open(lab.repository.top.with_file_name("stream")).unwrap();
    assert!(
        lab.repository.command("fast-import --quiet").stdin(stream).status().unwrap().success()
    );
    lab.git("repack -adf");
    lab.cell_commits("cell");
    // A busy machine may need several questions to get there.
    assert!((0..30).any(|_| lab.history.vouches(FILE.as_ref(), BlobKind::File, b"0000")));

    let packs = fs::read_dir(lab.repository.common().join("objects/pack")).unwrap();
    for path in packs.map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|end| end == "pack") {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
            fs::write(path, "").unwrap();
        }
    }
    lab.history.store = Store::new(lab.repository.common().join("objects"));
    assert!(lab.history.vouches(FILE.as_ref(), BlobKind::File, b"0150"));
    assert!(!lab.history.vouches(FILE.as_ref(), BlobKind::File, b"cell"));
}

proptest! {
    #[test]
    fn no_id_of_the_hosts_escapes_a_cells_write(
        text in "([0-9a-fA]{40}|[ \n\t^#]|refs/(tags|heads)/a|tree |parent |100644 |\0){0,12}"
    ) {
        let (text, cells) = (text.as_bytes(), tips::possibly_in(text.as_bytes()));
        prop_assert!(tips::surely_in(text, &Default::default()).iter().all(|id| cells.contains(id)));
        prop_assert!(ObjectId::from_hex(text.trim_ascii_end()).ok().is_none_or(|id| cells.contains(&id)));
        let _ = (formats::commit(text), formats::tree(text, gix_hash::Kind::Sha1));
    }
}
