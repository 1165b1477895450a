#[path = "../layout/order.rs"]
mod order;

fn main() {
    order::order_code("hands.ld");
}
