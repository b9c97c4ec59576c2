//! Gives free memory back to the system.
//!
//! The allocator does that only while it is being called, and each thread keeps pages of its own. So
//! a thread that has been busy would hold on to them for as long as the server is idle.

use std::time::Duration;

/// How long a thread should be idle first.
pub const IDLE: Duration = Duration::from_secs(5);

/// One live byte keeps all of a huge page resident. That doubles an idle server, and speeds up nothing.
pub fn refuse_huge_pages() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// Returns what is free among the calling thread's pages, and among those that no thread has.
pub fn release_free_memory() {
    // SAFETY: it takes no pointer, and may be called from any thread at any time.
    #[expect(unsafe_code)]
    unsafe {
        libmimalloc_sys::mi_collect(true);
    }
}
