//! The SDKs hold many copies of the same functions. Folding them makes the binary, and so its resident size, smaller.

fn main() {
    // The one target whose default linker, lld, is known to take the flag.
    if std::env::var("TARGET").is_ok_and(|target| target == "x86_64-unknown-linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-Wl,--icf=all");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
