// SPDX-License-Identifier: GPL-2.0

//! The table of commands: those that the C driver can issue, in the forms in which it does, and
//! MOD_STAT_CFG as the driver of illumos issues it.

use std::ops::RangeInclusive;

use fabric::Context;

use super::Stage::{self, Off, Open, Running};
use super::{Outcome, Reply, Request};
use crate::card::Card;
use crate::multicast;
use crate::ports::WITH_COMPLETION;
use crate::qp::Transition;

/// What the input parameter is.
#[derive(Clone, Copy)]
pub enum Input {
    Nothing,
    Immediate,
    /// A mailbox of so many bytes.
    Mailbox(usize),
    /// A mailbox with a header and as many items as the modifier says, of these sizes.
    List(usize, usize),
    /// A mailbox with a MAD, and perhaps its completion.
    Mad,
}

impl Input {
    pub fn mailbox_size(self, modifier: u32, variant: u8) -> Option<usize> {
        match self {
            Self::Nothing | Self::Immediate => None,
            Self::Mailbox(size) => Some(size),
            Self::List(header, item) => Some(header + item * modifier as usize),
            Self::Mad if variant & WITH_COMPLETION != 0 => Some(0x200),
            Self::Mad => Some(0x100),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Any,
    Tavor,
    MemFree,
}

pub struct Spec {
    pub opcode: u16,
    pub name: &'static str,
    pub mode: Mode,
    pub stages: RangeInclusive<Stage>,
    pub variants: RangeInclusive<u8>,
    pub input: Input,
    pub run: fn(&mut Card, &mut Context<'_>, &Request) -> Outcome,
}

impl Spec {
    /// iPXE sends two commands with a variant that the C driver does not use.
    pub fn takes_variant(&self, variant: u8, is_lenient: bool) -> bool {
        self.variants.contains(&variant)
            || (is_lenient && variant == 1 && ["ENABLE_LAM", "HW2SW_EQ"].contains(&self.name))
    }

    /// Whether a driver that sees this command fail can still know what the card holds.
    pub fn fails_cleanly(&self) -> bool {
        let releasing = [
            "HW2SW", "UNMAP", "CLOSE", "SYS_DIS", "ERR2RST", "MAP_EQ", "CONF", "SYNC",
        ];
        !releasing.iter().any(|start| self.name.starts_with(start))
    }
}

macro_rules! commands {
    ($($opcode:literal $name:literal $mode:ident $stages:expr, $variants:expr, $input:expr, $run:expr;)*) => {
        &[$(Spec {
            opcode: $opcode,
            name: $name,
            mode: Mode::$mode,
            stages: $stages,
            variants: $variants,
            input: $input,
            run: $run,
        }),*]
    };
}

/// Adapts a handler that has no use for the fabric.
macro_rules! local {
    ($handler:ident) => {
        |card, _, request| card.$handler(request)
    };
}

macro_rules! transition {
    ($name:ident) => {
        |card, cx, request| card.modify_qp(cx, request, Transition::$name)
    };
}

const OFF: RangeInclusive<Stage> = Off..=Off;
const RUNNING: RangeInclusive<Stage> = Running..=Running;
const OPEN: RangeInclusive<Stage> = Open..=Open;
const PAGES: Input = Input::List(0, 16);
const QP: Input = Input::Mailbox(0x200);
use Input::{Immediate, List, Mailbox, Nothing};

static COMMANDS: &[Spec] = commands! {
    0x001 "SYS_EN"          Tavor   OFF,            0..=0, Nothing,        local!(sys_en);
    0x002 "SYS_DIS"         Any     Off..=Running,  0..=0, Nothing,        local!(sys_dis);
    0x003 "QUERY_DEV_LIM"   Any     Running..=Open, 0..=0, Nothing,        local!(query_dev_lim);
    0x004 "QUERY_FW"        Any     Off..=Open,     0..=0, Nothing,        local!(query_fw);
    0x005 "QUERY_DDR"       Tavor   Running..=Open, 0..=0, Nothing,        local!(query_ddr);
    0x006 "QUERY_ADAPTER"   Any     Running..=Open, 0..=0, Nothing,        local!(query_adapter);
    0x007 "INIT_HCA"        Any     RUNNING,        0..=0, Mailbox(0x200), local!(init_hca);
    0x008 "CLOSE_HCA"       Any     OPEN,           0..=1, Nothing,        Card::close_hca;
    0x009 "INIT_IB"         Any     OPEN,           0..=0, Mailbox(0x38),  Card::init_ib;
    0x00a "CLOSE_IB"        Any     OPEN,           0..=0, Nothing,        Card::close_ib;
    0x00c "SET_IB"          Any     OPEN,           0..=0, Mailbox(0x40),  Card::set_ib;
    0x00d "SW2HW_MPT"       Any     OPEN,           0..=0, Mailbox(0x40),  local!(sw2hw_mpt);
    0x00f "HW2SW_MPT"       Any     OPEN,           0..=1, Nothing,        local!(hw2sw_mpt);
    0x011 "WRITE_MTT"       Any     OPEN,           0..=0, List(16, 8),    local!(write_mtt);
    0x012 "MAP_EQ"          Any     OPEN,           0..=0, Immediate,      local!(map_eq);
    0x013 "SW2HW_EQ"        Any     OPEN,           0..=0, Mailbox(0x40),  local!(sw2hw_eq);
    0x014 "HW2SW_EQ"        Any     OPEN,           0..=0, Nothing,        local!(hw2sw_eq);
    0x016 "SW2HW_CQ"        Any     OPEN,           0..=0, Mailbox(0x40),  local!(sw2hw_cq);
    0x017 "HW2SW_CQ"        Any     OPEN,           0..=0, Nothing,        local!(hw2sw_cq);
    0x019 "RST2INIT_QPEE"   Any     OPEN,           0..=0, QP,             Card::start_qp;
    0x01a "INIT2RTR_QPEE"   Any     OPEN,           0..=0, QP,             transition!(InitToRtr);
    0x01b "RTR2RTS_QPEE"    Any     OPEN,           0..=0, QP,             transition!(RtrToRts);
    0x01c "RTS2RTS_QPEE"    Any     OPEN,           0..=0, QP,             transition!(RtsToRts);
    0x01d "SQERR2RTS_QPEE"  Any     OPEN,           0..=0, QP,             transition!(SqeToRts);
    0x01e "2ERR_QPEE"       Any     OPEN,           0..=0, QP,             transition!(ToError);
    0x01f "RTS2SQD_QPEE"    Any     OPEN,           0..=0, QP,             transition!(RtsToSqd);
    0x020 "SQD2RTS_QPEE"    Any     OPEN,           0..=0, QP,             transition!(SqdToRts);
    0x021 "ERR2RST_QPEE"    Any     OPEN,           2..=3, Nothing,        Card::reset_qp;
    0x022 "QUERY_QPEE"      Any     OPEN,           0..=0, Nothing,        local!(query_qp);
    0x023 "CONF_SPECIAL_QP" Any     OPEN,           0..=1, Nothing,        local!(conf_special_qp);
    0x024 "MAD_IFC"         Any     OPEN,           0..=7, Input::Mad,     Card::mad_ifc;
    0x025 "READ_MGM"        Any     OPEN,           0..=0, Nothing,        local!(read_mgm);
    0x026 "WRITE_MGM"       Any     OPEN,           0..=0, Mailbox(multicast::ENTRY_SIZE), local!(write_mgm);
    0x027 "MGID_HASH"       Any     OPEN,           0..=0, Mailbox(16),    local!(mgid_hash);
    0x02c "RESIZE_CQ"       Any     OPEN,           1..=1, Mailbox(0x40),  local!(resize_cq);
    0x02d "INIT2INIT_QPEE"  Any     OPEN,           0..=0, QP,             transition!(InitToInit);
    0x02f "SYNC_TPT"        Any     OPEN,           0..=0, Nothing,        local!(sync_tpt);
    0x031 "NOP"             Any     Off..=Open,     0..=0, Nothing,        |_, _, _| Ok(Reply::None);
    0x034 "MOD_STAT_CFG"    Tavor   RUNNING,        0..=0, Mailbox(0x100), local!(mod_stat_cfg);
    0x035 "SW2HW_SRQ"       Any     OPEN,           0..=0, Mailbox(0x20),  local!(sw2hw_srq);
    0x036 "HW2SW_SRQ"       Any     OPEN,           0..=0, Nothing,        local!(hw2sw_srq);
    0x037 "QUERY_SRQ"       Any     OPEN,           0..=0, Nothing,        local!(query_srq);
    0x038 "SQD2SQD_QPEE"    Any     OPEN,           0..=0, QP,             transition!(SqdToSqd);
    0x040 "ARM_SRQ"         Any     OPEN,           0..=0, Immediate,      local!(arm_srq);
    0xff6 "RUN_FW"          MemFree OFF,            0..=0, Nothing,        local!(run_fw);
    0xff8 "ENABLE_LAM"      MemFree OFF,            0..=0, Nothing,        local!(enable_lam);
    0xff9 "UNMAP_ICM"       MemFree Running..=Open, 0..=0, Immediate,      local!(unmap_icm);
    0xffa "MAP_ICM"         MemFree Running..=Open, 0..=0, PAGES,          local!(map_icm);
    0xffb "UNMAP_ICM_AUX"   MemFree RUNNING,        0..=0, Nothing,        local!(unmap_icm_aux);
    0xffc "MAP_ICM_AUX"     MemFree RUNNING,        0..=0, PAGES,          local!(map_icm_aux);
    0xffd "SET_ICM_SIZE"    MemFree RUNNING,        0..=0, Immediate,      local!(set_icm_size);
    0xffe "UNMAP_FA"        MemFree Off..=Running,  0..=0, Nothing,        local!(unmap_fa);
    0xfff "MAP_FA"          MemFree OFF,            0..=0, PAGES,          local!(map_fa);
};

pub fn spec_of(opcode: u16) -> Option<&'static Spec> {
    COMMANDS.iter().find(|spec| spec.opcode == opcode)
}

/// The opcode of a command that is named as in the C driver, with or without `_QPEE`.
pub fn opcode_of(name: &str) -> Option<u16> {
    let is_named = |spec: &&Spec| [spec.name, spec.name.trim_end_matches("_QPEE")].contains(&name);
    COMMANDS.iter().find(is_named).map(|spec| spec.opcode)
}
