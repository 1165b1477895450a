//! A git folder that an undo makes anew.

use super::*;

impl Lab {
    fn logs(&self) -> PathBuf {
        self.repository.top.with_file_name("logs")
    }

    /// Moves the git folder out of the work tree, to this `name` beside it.
    fn put_away(&self, name: &str) {
        fs::rename(self.repository.common(), self.repository.top.with_file_name(name)).unwrap();
    }

    /// Makes the git folder anew, with the files that were put away under this `name`.
    fn restore(&mut self, name: &str) {
        fs::create_dir(self.repository.common()).unwrap();
        History::inherit(&self.logs(), &self.repository.common()).unwrap();
        self.fill(name);
    }

    fn fill(&mut self, name: &str) {
        for entry in fs::read_dir(self.repository.top.with_file_name(name)).unwrap() {
            let entry = entry.unwrap();
            fs::rename(entry.path(), self.repository.common().join(entry.file_name())).unwrap();
        }
        self.history = open(&self.repository);
    }

    fn init(&mut self) {
        self.git("init -b main");
        self.history = open(&self.repository);
    }

    fn list(&self) -> PathBuf {
        fs::read_dir(self.logs().join("paths-v1")).unwrap().next().unwrap().unwrap().path()
    }
}

#[test]
fn each_commit_keeps_its_side_however_often_the_folder_comes_back() {
    let mut lab = Lab::new("sha1");
    lab.cell_commits("cell");
    lab.history.before_cell_configures(b"", b"[remote \"a\"]\nurl = /tmp/a\n").unwrap();
    lab.git(&format!("update-ref refs/remotes/a/main {}", lab.dangling("fetched")));
    for round in ["one", "two", "three"] {
        lab.repository.commit(FILE, round);
        lab.put_away(round);
        lab.restore(round);
        assert!(lab.vouches("first") && lab.vouches("one") && lab.vouches(round), "{round}");
        assert!(!lab.vouches("cell") && !lab.vouches("fetched") && !lab.vouches("later"));
        lab.cell_commits("later");
        History::inherit(&lab.logs(), &lab.repository.common()).unwrap();
    }
}

#[test]
fn any_of_the_repositories_that_were_at_the_path_can_come_back() {
    for (name, persons) in [("old", "first"), ("new", "second")] {
        let mut lab = Lab::new("sha1");
        lab.cell_commits("cell in old");
        lab.put_away("old");
        lab.init();
        lab.repository.commit(FILE, "second");
        lab.cell_commits("cell in new");
        lab.put_away("new");
        lab.restore(name);
        assert!(lab.vouches(persons) && !lab.vouches(&format!("cell in {name}")), "{name}");
    }
}

#[test]
fn a_repository_that_a_cell_made_in_between_passes_its_distrust_on() {
    let mut lab = Lab::new("sha1");
    assert!(lab.vouches("first"));
    lab.put_away("old");
    lab.init();
    lab.repository.commit(FILE, "unannounced");
    lab.history.mark_made_by_a_cell().unwrap();
    lab.put_away("new");
    lab.restore("new");
    assert!(!lab.vouches("unannounced"));
}

#[test]
fn nothing_vouches_if_a_cells_tip_may_have_been_lost() {
    let losses: [fn(&Lab); 3] = [
        |lab| fs::remove_file(lab.log()).unwrap(),
        |lab| fs::remove_file(lab.list()).unwrap(),
        |lab| {
            let list = fs::read_to_string(lab.list()).unwrap();
            fs::write(lab.list(), list + &"\n".repeat(64 << 10)).unwrap();
        },
    ];
    for lose in losses {
        let mut lab = Lab::new("sha1");
        lab.cell_commits("cell");
        assert!(lab.vouches("first"));
        lose(&lab);
        lab.put_away("old");
        lab.restore("old");
        assert!(!lab.vouches("first") && !lab.vouches("cell"));
    }
}

#[test]
fn inheriting_after_the_refs_were_read_makes_nothing_vouch() {
    let mut lab = Lab::new("sha1");
    lab.cell_commits("cell");
    lab.put_away("old");
    let error = History::inherit(&lab.logs(), &lab.repository.common()).unwrap_err();
    assert!(error.to_string().starts_with("there is no git folder"), "{error}");
    fs::create_dir(lab.repository.common()).unwrap();
    lab.fill("old");
    assert!(lab.vouches("cell"));
    History::inherit(&lab.logs(), &lab.repository.common()).unwrap();
    assert!(!lab.vouches("cell"));
}

#[test]
fn the_list_has_its_stored_form_and_names_a_log_once() {
    let mut lab = Lab::new("sha1");
    lab.cell_commits("cell");
    lab.history = open(&lab.repository);
    lab.cell_commits("again");
    let name = lab.log().file_name().unwrap().to_str().unwrap().to_owned();
    assert_eq!(fs::read_to_string(lab.list()).unwrap(), format!("\n{name}\n"));

    let logs = lab.repository.top.with_file_name("other");
    Lineage::new(&logs, "/project/.git".as_ref(), "1-2.3".into()).join().unwrap();
    let list =
        logs.join("paths-v1/bd6be8aa4365aa87f0c257e5c6a78daaddd7e1208eafa36b2983cfd2ad97e227");
    assert_eq!(fs::read_to_string(list).unwrap(), "\n1-2.3\n");
}
