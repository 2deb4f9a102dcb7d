// SPDX-License-Identifier: GPL-2.0
// Iterators, trait objects, a thread and panics that are caught.
use std::collections::BTreeMap;

fn paths(x: u64, y: u64) -> u64 {
    if x == 0 || y == 0 { 1 } else { paths(x - 1, y) + paths(x, y - 1) }
}

fn round(seed: u64) -> u64 {
    let mut counts = BTreeMap::new();
    for name in (0..100).map(|n| format!("{:x}", n * seed % 61)) {
        *counts.entry(name).or_insert(0) += 1;
    }
    assert!(seed % 10 != 0);
    counts.len() as u64 + paths(7, 6 + seed % 2)
}

fn main() {
    let rounds: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
    std::panic::set_hook(Box::new(|_| {}));
    let work = move || (0..rounds).flat_map(|n| std::panic::catch_unwind(|| round(n))).sum::<u64>();
    println!("{}", std::thread::spawn(work).join().unwrap());
}
