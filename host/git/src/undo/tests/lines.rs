use super::*;

/// A seeded source of numbers.
struct Dice(u64);

impl Dice {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % end
    }

    /// With few `kinds`, lines repeat, and many diffs are equally good.
    fn lines(&mut self, count: usize, kinds: usize) -> Vec<Vec<u8>> {
        let line = |_| match self.below(kinds) {
            0 => b"\n".to_vec(),
            1 => b"}\r\n".to_vec(),
            kind => [b"\xff", format!("{kind}\n").as_bytes()].concat(),
        };
        (0..count).map(line).collect()
    }

    fn edit(&mut self, lines: &[Vec<u8>], kinds: usize) -> Vec<Vec<u8>> {
        let mut lines = lines.to_vec();
        for _ in 0..=self.below(3) {
            let start = self.below(lines.len() + 1);
            let end = lines.len().min(start + self.below(4));
            let (count, kinds) = (self.below(4), kinds << self.below(3));
            lines.splice(start..end, self.lines(count, kinds));
        }
        lines
    }
}

#[test]
fn a_merge_is_clean_where_gits_is_and_has_the_same_bytes() {
    const CASES: u64 = 600;
    let repository = Repository::new("sha1");
    let (mut clean, mut cautious) = (0, 0);
    for seed in 0..CASES {
        let mut dice = Dice(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let (kinds, most) = ([2, 3, 6, 30, 1000][dice.below(5)], [8, 40, 300][dice.below(3)]);
        let count = dice.below(most);
        let after = dice.lines(count, kinds);
        let before = dice.edit(&after, kinds);
        let source = if dice.below(6) == 0 { &before } else { &after };
        let now = dice.edit(source, kinds);
        let [before, after, now] = [before, after, now].map(|lines| {
            let mut text = lines.concat();
            text.pop_if(|_| dice.below(8) == 0);
            text
        });
        for (name, text) in [("before", &before), ("after", &after), ("now", &now)] {
            repository.write(name, text);
        }
        let output = repository.command("merge-file -p now after before").output().unwrap();
        assert!(output.stderr.is_empty(), "{output:?}");
        let gits = output.status.success().then_some(output.stdout);
        match take_back(None, &before, &after, &now) {
            None => cautious += u64::from(gits.is_some()),
            merged => {
                assert_eq!(merged, gits, "seed {seed}");
                clean += 1;
            }
        }
    }
    assert!(clean > CASES / 3 && cautious <= CASES / 100, "{clean} clean, {cautious} cautious");
}

#[test]
fn a_binary_or_huge_file_comes_back_only_whole() {
    let merge = |middle: &str| {
        let text = |first, last| format!("{first}\n{middle}\n{last}").into_bytes();
        let (before, after) = (text("old", "old"), text("new", "old"));
        assert!(take_back(None, &before, &after, &after) == Some(before.clone()));
        take_back(None, &before, &after, &text("new", "new")).map(|it| it == text("old", "new"))
    };
    assert_eq!(merge("text"), Some(true));
    for middle in ["\0".into(), "a".repeat(16 << 20), "\n".repeat(1 << 20)] {
        assert_eq!(merge(&middle), None);
    }
}

#[test]
fn a_diff_that_could_take_long_is_a_conflict() {
    let middle = "a\n".repeat(51_000);
    let text = |first, last| format!("{first}\n{middle}{last}\nb\n").into_bytes();
    let (after, now) = (text(1, 1), [text(1, 1), b"c\n".to_vec()].concat());
    assert!(take_back(None, &text(0, 1), &after, &now).is_some());
    assert!(take_back(None, &text(0, 0), &after, &now).is_none());
}
