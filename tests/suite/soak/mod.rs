//! `make soak`: eight clients make mixed calls on one lasting cell, while they, their jobs, the
//! hands and the brain are killed at random. A call that hangs fails by the harness's deadline.

mod census;
mod client;
mod load;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use hotcell_tests::{Lab, Lasting, eventually};
use serde_json::json;

use self::census::{Census, hands_of};
use self::client::Client;
use self::load::Load;

const CLIENTS: u64 = 8;

#[derive(Default)]
struct Tally {
    calls: AtomicU64,
    clients_killed: AtomicU64,
    jobs_killed: AtomicU64,
    /// Goes up before and after each kill of the cell, so it is odd during one.
    upsets: AtomicU64,
    /// Increments of the shared counter that were confirmed, and that may have happened.
    confirmed: AtomicU64,
    unknown: AtomicU64,
}

/// xorshift64
struct Dice(u64);

impl Dice {
    fn roll(&mut self, sides: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0 % sides
    }
}

/// Who is killed, besides clients and jobs.
#[derive(Clone, Copy, PartialEq)]
enum Victims {
    BrainAndHands,
    Hands,
    Neither,
}

struct Soak {
    lab: Lasting,
    tally: Tally,
    census: Census,
    dice: Dice,
}

impl Soak {
    /// Returns what the brain holds afterwards, with no client and no job.
    fn round(&mut self, time: Duration, victims: Victims) -> Load {
        let Self { lab, tally, census, dice } = self;
        let (lab, tally, end) = (&*lab, &*tally, Instant::now() + time);
        thread::scope(|threads| {
            for number in 0..CLIENTS {
                let dice = Dice(dice.roll(u64::MAX).rotate_left(32) | 1);
                threads.spawn(move || Client::new(lab, tally, number, dice).work_until(end));
            }
            for kill in 0.. {
                thread::sleep(Duration::from_millis(1000 + dice.roll(6000)).min(time / 3));
                if Instant::now() >= end || victims == Victims::Neither {
                    break;
                }
                let brain = running_brain(lab);
                census.note(brain);
                let is_brains_turn = victims == Victims::BrainAndHands && kill % 2 == 0;
                let victim = if is_brains_turn { brain } else { hands_of(brain) };
                tally.upsets.fetch_add(1, SeqCst);
                census.kill(victim);
                tally.upsets.fetch_add(1, SeqCst);
            }
        });
        let brain = running_brain(lab);
        census.note(brain);
        eventually("the last jobs end", || {
            let status = lab.status();
            let mut jobs = status["jobs"].as_array().unwrap().iter();
            jobs.all(|job| job["state"] != "running" && job["left_running"] == false)
        });
        let load = Load::of(lab, brain);
        println!("after {} calls: {load:?}", tally.calls.load(SeqCst));
        load
    }
}

fn running_brain(lab: &Lasting) -> u32 {
    let call = ["call", "--cell", "project", "exec", r#"{"command": "true"}"#];
    eventually("the cell runs", || lab.hotcell(&call).status == 0);
    lab.status()["pid"].as_u64().unwrap() as u32
}

#[test]
#[ignore = "it takes 15 minutes: `make soak`"]
fn mixed_calls_with_random_kills_leak_nothing_and_lose_nothing() {
    let seconds = std::env::var("SOAK_SECONDS").map_or(900, |given| given.parse().unwrap());
    let time = Duration::from_secs(seconds);
    let seed = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64 | 1;
    let lab = Lasting::up(Lab::with_repository());
    let mut soak =
        Soak { lab, tally: Tally::default(), census: Census::default(), dice: Dice(seed) };

    soak.round(time / 6, Victims::BrainAndHands);
    // From here on one brain lives, so that what it leaks adds up.
    let warm = soak.round(time / 6, Victims::Hands);
    soak.round(time / 3, Victims::Hands).assert_brain_within(&warm);
    // And now the hands do too.
    let calm = soak.round(time / 9, Victims::Neither);
    let last = soak.round(time * 2 / 9, Victims::Neither);
    last.assert_brain_within(&warm);
    last.assert_cell_within(&calm);

    let Soak { lab, tally, census, .. } = soak;
    let counter = lab.call("workflow", json!({"action": "read", "name": "counter"}));
    let (count, confirmed) = (counter["value"].as_u64().unwrap(), tally.confirmed.into_inner());
    assert!((confirmed..=confirmed + tally.unknown.into_inner()).contains(&count), "{count}");
    lab.hotcell(&["down"]).ok();
    census.assert_all_gone(&lab);
    lab.hotcell(&["verify"]).ok();

    let kills = [tally.clients_killed, tally.jobs_killed].map(AtomicU64::into_inner);
    let kills = [kills[0], kills[1], tally.upsets.into_inner() / 2];
    println!("{count} increments; kills of clients, jobs and the cell: {kills:?}");
    assert!(!kills.contains(&0), "the soak was too short to kill one of each");
}
