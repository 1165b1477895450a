//! Runtimes fit themselves to the limits, and say nothing of it.

use hotcell_tests::{Lab, Rig};

const LIMITS: &str = "memory = '512MiB'\ncpus = 1";

/// Prints its most heap in MiB and its processors. It then makes 1 GiB of garbage, and keeps as many
/// MiB alive as its argument says.
const JAVA: &str = "class Sizes {
    public static void main(String[] live) {
        var runtime = Runtime.getRuntime();
        System.out.println((runtime.maxMemory() >> 20) + \" \" + runtime.availableProcessors());
        var kept = new byte[Integer.parseInt(live[0]) * 16][];
        for (int n = 0; n < 16384; n++) kept[n % kept.length] = new byte[65536];
    }
}";

const NODE: &str = "node -p \"[process.constrainedMemory(), v8.getHeapStatistics().heap_size_limit]\
                    .map(n => Math.floor(n / 2 ** 20)).join(' ')\"";

/// Keeps 300 MiB alive, which Go would let grow to twice that.
const GO: &str = r#"package main
import "runtime"
var kept [300][]byte
func main() {
    for n := 0; n < 1000; n++ {
        block := make([]byte, 1<<20)
        for at := 0; at < len(block); at += 4096 { block[at] = 1 }
        kept[n%300] = block
        runtime.Gosched()
    }
    println(runtime.GOMAXPROCS(0))
}
"#;

/// The numbers that `line` prints, with nothing on its standard error.
#[track_caller]
fn numbers(rig: &Rig, line: &str) -> Vec<u64> {
    let ran = rig.cell(line);
    assert_eq!(ran.stderr, "");
    ran.ok().split(' ').map(|number| number.parse().unwrap()).collect()
}

#[test]
fn the_jvm_sizes_its_heap_and_threads_by_the_limits() {
    for rig in Rig::each(LIMITS) {
        if !rig.needs(&["javac"]) {
            return;
        }
        rig.write("Sizes.java", JAVA);
        rig.host("javac Sizes.java").ok();
        assert!(matches!(numbers(&rig, "java Sizes 50")[..], [100..=128, 1]));
        assert!(matches!(
            numbers(&rig, "java -XX:MaxRAMPercentage=60 Sizes 150")[..],
            [280..=310, 1]
        ));
        rig.cell("java Sizes 600").denied("OutOfMemoryError");
    }
}

#[test]
fn node_sizes_its_heap_by_the_limit() {
    for rig in Rig::each(LIMITS) {
        if rig.needs(&["node"]) {
            assert!(matches!(numbers(&rig, NODE)[..], [512, 128..400]));
        }
    }
}

#[test]
fn go_collects_its_garbage_before_the_limit() {
    for rig in Rig::each(LIMITS) {
        if !rig.needs(&["go"]) {
            return;
        }
        rig.write("main.go", GO);
        rig.host("go build -o churn main.go").ok();
        assert_eq!(numbers(&rig, "./churn 2>&1"), [1]);
        rig.cell("GOMEMLIMIT=off ./churn").denied("memory limit");
    }
}

#[test]
fn only_a_limit_that_is_set_changes_what_programs_are_told() {
    let line =
        "echo $(( $(getconf _PHYS_PAGES) * $(getconf PAGESIZE) >> 20 )) $(nproc) $GOMEMLIMIT";
    let lab = Lab::new();
    let outside = lab.host(line).ok();
    assert_eq!(lab.cell(line).ok(), outside);
    lab.policy("limits.cpus = 0.5");
    assert_eq!(lab.cell(line).ok(), format!("{} 1", outside.split(' ').next().unwrap()));
    lab.policy("limits = { memory = '512MiB', cpus = 1 }\nenv.set.GOMEMLIMIT = '1GiB'");
    assert_eq!(lab.cell(line).ok(), "512 1 1GiB");
}
