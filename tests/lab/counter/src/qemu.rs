// SPDX-License-Identifier: GPL-2.0

//! The part of QEMU's plugin interface that the counter uses. Debian ships no header for it.

use std::ffi::{c_char, c_int, c_uint, c_void};

/// QEMU refuses the plugin unless it supports this version.
pub const VERSION: c_int = 7;
pub const NO_REGISTERS: c_int = 0;
pub const READS_AND_WRITES: c_int = 3;
pub const INLINE_ADD: c_int = 0;

/// A pointer to one of QEMU's own structures.
pub type Opaque = *mut c_void;

/// A counter that translated code updates without a call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Score {
    pub board: Opaque,
    pub offset: usize,
}

type Executed = extern "C" fn(cpu: c_uint, data: u64);
type Accessed = extern "C" fn(cpu: c_uint, access: u32, address: u64, data: u64);

// A `data` argument is a pointer that QEMU only hands back; here it is a number.
unsafe extern "C" {
    pub safe fn qemu_plugin_register_vcpu_tb_trans_cb(
        id: u64,
        callback: unsafe extern "C" fn(block: Opaque, data: u64),
        data: u64,
    );
    pub safe fn qemu_plugin_reset(id: u64, done: extern "C" fn(data: u64), data: u64);
    pub safe fn qemu_plugin_scoreboard_new(size: usize) -> Opaque;
    pub safe fn qemu_plugin_mem_is_store(access: u32) -> bool;
    pub safe fn qemu_plugin_num_vcpus() -> c_int;
    pub fn qemu_plugin_u64_get(score: Score, cpu: c_uint) -> u64;
    pub fn qemu_plugin_u64_add(score: Score, cpu: c_uint, amount: u64);
    pub fn qemu_plugin_tb_vaddr(block: Opaque) -> u64;
    pub fn qemu_plugin_tb_n_insns(block: Opaque) -> usize;
    pub fn qemu_plugin_tb_get_insn(block: Opaque, index: usize) -> Opaque;
    pub fn qemu_plugin_insn_data(instruction: Opaque, buffer: *mut u8, size: usize) -> usize;
    pub fn qemu_plugin_register_vcpu_tb_exec_cb(
        block: Opaque,
        callback: Executed,
        registers: c_int,
        data: u64,
    );
    pub fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: Opaque,
        callback: Executed,
        registers: c_int,
        data: u64,
    );
    pub fn qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
        instruction: Opaque,
        operation: c_int,
        score: Score,
        operand: u64,
    );
    pub fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Opaque,
        callback: Accessed,
        registers: c_int,
        kinds: c_int,
        data: u64,
    );
    pub fn qemu_plugin_get_hwaddr(access: u32, address: u64) -> Opaque;
    pub fn qemu_plugin_hwaddr_is_io(target: Opaque) -> bool;
    pub fn qemu_plugin_hwaddr_device_name(target: Opaque) -> *const c_char;
}
