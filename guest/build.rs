#[path = "../layout/link.rs"]
mod link;

fn main() {
    link::compactly("hands.ld");
}
