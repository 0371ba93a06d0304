//! The core of the preload library. The C files in libc/ call `exports`, and nothing else.
//!
//! It has six layers, and each uses only those after it: `exports`, `programs`, `paths`,
//! `descriptors`, `store` and `sys`.
//!
//! System calls are made directly, never through libc, so no hook can re-enter another. Any call
//! may come from a signal handler or from a thread with a 16 KiB stack. So the library has its own
//! allocator (`sys::heap`), waits for no lock but `sys::lock`, keeps no large buffer on the stack,
//! and has no thread-local variable with a destructor.

mod descriptors;
mod exports;
mod paths;
mod programs;
mod store;
mod sys;

use rustix::io::{Errno, Result};
