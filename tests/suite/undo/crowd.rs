//! Two agents, a job and a person write at once, and random undos follow, against a model.
//! `HOTCELL_SEED` chooses another run.

use std::collections::BTreeMap;
use std::sync::Mutex;

use hotcell_tests::{Dice, Lab, Mcp, eventually, repeats};
use serde_json::{Value, json};

use super::{checkpoints, tool};

const JOB: usize = 2;
const PERSON: usize = 3;
/// The agents and the job each have a line of this file, and write it in the middle of each other's
/// calls.
const BUSY: &str = "busy";
/// The agents and the person write any line of this one, in turns, so that their order is known.
const TURNS: &str = "turns";
const LINES: usize = 4;

/// What can be changed and taken back by itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    File(String),
    Line(&'static str, usize),
}

/// No number is written twice. Without one, the file is missing or the line is as it was at first.
type Content = Option<usize>;
type Writes = Vec<(Slot, Content)>;

/// What a call, the job or an undo has done.
#[derive(Debug, Default)]
struct Deed {
    /// The start of its command, or its number if it is an undo.
    name: String,
    agent: Option<usize>,
    edits: BTreeMap<Slot, [Content; 2]>,
    is_undone: bool,
    /// The call that it has undone.
    target: Option<usize>,
}

#[derive(Default)]
struct Model {
    slots: BTreeMap<Slot, Content>,
    deeds: Vec<Deed>,
}

impl Model {
    fn write(&mut self, deed: usize, writes: &Writes) {
        for (slot, new) in writes {
            let old = self.slots.insert(slot.clone(), *new).flatten();
            self.deeds[deed].edits.entry(slot.clone()).or_insert([old; 2])[1] = *new;
        }
        self.deeds[deed].edits.retain(|_, [old, new]| old != new);
    }

    fn add(&mut self, deed: Deed, writes: &Writes) -> usize {
        self.deeds.push(deed);
        self.write(self.deeds.len() - 1, writes);
        self.deeds.len() - 1
    }

    fn now(&self, slot: &Slot) -> Content {
        self.slots.get(slot).copied().flatten()
    }

    /// What takes `deed` back. None stands for a conflict.
    fn reversal(&self, deed: usize) -> Option<Writes> {
        let each = self.deeds[deed].edits.iter();
        each.map(|(slot, ends)| ends.contains(&self.now(slot)).then(|| (slot.clone(), ends[0])))
            .collect()
    }

    fn text(&self, file: &'static str) -> String {
        let line = |number| {
            let content = self.now(&Slot::Line(file, number)).unwrap_or(number);
            format!("{content}\nafter {number}\nand {number}\n")
        };
        (0..LINES).map(line).collect()
    }

    #[track_caller]
    fn assert_is(&self, lab: &Lab, when: &str) {
        let own = self.slots.iter().filter_map(|(slot, content)| match slot {
            Slot::File(name) => Some((name.clone(), format!("{}\n", (*content)?))),
            Slot::Line(..) => None,
        });
        let shared = [BUSY, TURNS].map(|file| (file.to_owned(), self.text(file)));
        let found = super::copy(lab).into_iter().map(|(path, (_, bytes))| {
            (path.to_str().unwrap().to_owned(), String::from_utf8(bytes).unwrap())
        });
        assert_eq!(BTreeMap::from_iter(found), own.chain(shared).collect(), "{when}");
    }
}

/// Returns a few writes for `writer`, and a command that makes them in place or by a rename.
fn random_writes(dice: &mut Dice, writer: usize, last: &mut usize) -> (Writes, String) {
    let (mut writes, mut command) = (Writes::new(), String::new());
    for _ in 0..=dice.below(3) {
        *last += 1;
        let (new, is_in_place) = (*last, dice.below(2) == 0);
        let slot = match dice.below(3) {
            0 if writer != PERSON => Slot::Line(BUSY, writer),
            1 if writer != JOB => Slot::Line(TURNS, dice.below(LINES)),
            _ => Slot::File(format!("{writer}-{}", dice.below(3))),
        };
        let content = Some(new).filter(|_| matches!(slot, Slot::Line(..)) || dice.below(4) > 0);
        command += &match &slot {
            Slot::File(name) if content.is_none() => format!("rm -f {name}; "),
            Slot::File(name) if is_in_place => format!("echo {new} >{name}; "),
            Slot::File(name) => format!("echo {new} >{name}~; mv {name}~ {name}; "),
            Slot::Line(file, line) => {
                let edit = format!("{}s/.*/{new}/ {file}", 3 * line + 1);
                match is_in_place {
                    true => format!("flock . bash -c 'x=$(sed {edit}); echo \"$x\" >{file}'; "),
                    false => format!("flock . sed -i {edit}; "),
                }
            }
        };
        writes.push((slot, content));
    }
    (writes, command)
}

/// The number of the last change of the work whose command starts with `name`.
fn id_of(lab: &Lab, name: &str) -> String {
    let is_meant =
        |it: &Value| it["work"][0]["what"].as_str().is_some_and(|it| it.starts_with(name));
    let found = checkpoints(lab).into_iter().rfind(is_meant);
    found.map_or(name.to_owned(), |it| it["id"].as_str().unwrap().to_owned())
}

#[test]
fn two_agents_a_job_and_a_person_agree_with_a_model_after_any_undos() {
    let (lab, mut dice, mut model) = (Lab::new(), Dice::seeded(), Model::default());
    [BUSY, TURNS].iter().for_each(|file| _ = lab.write(file, model.text(file)));
    let [mut first, mut second, mut third] = [(); 3].map(|()| Mcp::start(&lab));
    let mut agents = [&mut first, &mut second];
    let job = third.background(": job; while read -r line; do eval \"$line\"; done");
    let of_job = model.add(Deed { name: ": job;".into(), ..Deed::default() }, &Writes::new());
    let (mut last, mut undone, mut conflicts, mut merges) = (LINES, 0, 0, 0);
    let rounds = repeats(30);
    for round in 0..rounds {
        let plans = [0, 1, JOB, PERSON]
            .map(|writer| [(); 2].map(|()| random_writes(&mut dice, writer, &mut last)));
        let (shared, turn) = (Mutex::new(&mut model), Mutex::new(()));
        let wait_for_turn = |command: &str| command.contains(TURNS).then(|| turn.lock().unwrap());
        std::thread::scope(|scope| {
            for (agent, mcp) in agents.iter_mut().enumerate() {
                let (plans, shared, wait_for_turn) = (&plans[agent], &shared, &wait_for_turn);
                scope.spawn(move || {
                    for (number, (writes, command)) in plans.iter().enumerate() {
                        let (name, _turn) =
                            (format!(": {round} {agent} {number};"), wait_for_turn(command));
                        mcp.exec(&format!("{name} {command}")).stdout();
                        let deed = Deed { name, agent: Some(agent), ..Deed::default() };
                        shared.lock().unwrap().add(deed, writes);
                    }
                });
            }
            scope.spawn(|| {
                for (number, (writes, command)) in plans[JOB].iter().enumerate() {
                    let word = format!("done {round} {number}.");
                    third.job("write", &job, json!({"input": format!("{command} echo {word}\n")}));
                    eventually("the job has written", || {
                        third.job("read", &job, json!({"offset": 0})).text.contains(&word)
                    });
                    shared.lock().unwrap().write(of_job, writes);
                }
            });
            for (writes, command) in &plans[PERSON] {
                let _turn = wait_for_turn(command);
                lab.host(command).ok();
                shared.lock().unwrap().slots.extend(writes.iter().cloned());
            }
        });
        model.assert_is(&lab, &format!("after the writes of round {round}"));

        for _ in 0..dice.below(6) {
            let standing =
                |it: &usize| !model.deeds[*it].is_undone && !model.deeds[*it].edits.is_empty();
            let standing = Vec::from_iter((0..model.deeds.len()).filter(standing));
            let agent = Some(dice.below(6)).filter(|it| *it < agents.len());
            let recent = &standing[standing.len().saturating_sub(6)..];
            let chosen = match agent {
                Some(_) => standing.iter().rfind(|it| model.deeds[**it].agent == agent).copied(),
                None if dice.below(5) == 0 => standing.first().copied(),
                None => recent.get(dice.below(6)).copied(),
            };
            let Some(chosen) = chosen else { continue };
            let mut result = Value::Null;
            // The job's gate may take a moment to see that it has closed a file.
            eventually("no file is in use", || {
                result = match agent {
                    Some(agent) => tool(agents[agent], "undo", None).fields,
                    None => {
                        let id = id_of(&lab, &model.deeds[chosen].name);
                        let said = lab.hotcell(&["undo", "--yes", "--json", &id]);
                        serde_json::from_str(&said.stdout).unwrap_or_else(|_| panic!("{said:?}"))
                    }
                };
                result["in_use"].as_array().is_none_or(Vec::is_empty)
            });
            let when = format!("after the undo of {:?}: {result}", model.deeds[chosen]);
            let reversal = model.reversal(chosen);
            assert_eq!(result["conflicts"] == json!([]), reversal.is_some(), "{when}");
            conflicts += usize::from(reversal.is_none());
            if let Some(reversal) = reversal {
                let name = result["id"].as_str().unwrap().to_owned();
                let undo =
                    model.add(Deed { name, target: Some(chosen), ..Deed::default() }, &reversal);
                // The job goes on, and a redo makes its call stand again. Neither is taken back.
                model.deeds[chosen].is_undone = chosen != of_job;
                model.deeds[undo].is_undone = model.deeds[chosen].agent.is_none();
                if chosen == of_job {
                    model.deeds[of_job].edits.clear();
                } else if let Some(call) = model.deeds[chosen].target {
                    model.deeds[call].is_undone = false;
                }
                undone += 1;
                merges += usize::from(result["merged"] != json!([]));
            }
            model.assert_is(&lab, &when);
        }
    }
    let counts = [undone, conflicts, merges];
    assert!(counts.iter().all(|it| *it >= rounds / 15), "too little was tried: {counts:?}");
    lab.hotcell(&["verify"]).ok();
}
