//! Which plaintext each trace encrypts.

use serde::{Deserialize, Serialize};
use sidelight_targets::aes::Block;

use crate::random::{Purpose, Stream, permuted};

/// The fixed plaintext of TVLA's AES-128 test.
pub const FIXED_PLAINTEXT: Block = 0xda39a3ee_5e6b4b0d_3255bfef_95601890_u128.to_be_bytes();

/// How the plaintexts are chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Inputs {
    /// One fixed plaintext in group 0, random ones in group 1
    #[default]
    FixedVsRandom,
    /// One fixed plaintext in each group
    FixedVsFixed,
    /// All random, with no groups
    Random,
}

/// The order of a campaign's inputs. Any row can be had without the ones before it.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    /// The number of traces.
    pub traces: usize,
    /// Exactly this many of them are in group 0.
    pub first_group: usize,
    /// Each group's plaintext, or `None` for random ones.
    pub plaintexts: [Option<Block>; 2],
    /// Whether the groups are mixed at random. If not, group 0 comes first.
    pub interleaved: bool,
    /// The seed.
    pub seed: u64,
}

impl Schedule {
    /// A trace's group: 0 or 1.
    pub fn group(&self, row: usize) -> usize {
        assert!(row < self.traces, "the schedule has no row {row}");
        let place = if self.interleaved { permuted(self.seed, row, self.traces) } else { row };
        usize::from(place >= self.first_group)
    }

    /// A trace's group and plaintext.
    pub fn input(&self, row: usize) -> (usize, Block) {
        let group = self.group(row);
        (
            group,
            self.plaintexts[group].unwrap_or_else(|| Stream::new(self.seed, Purpose::Plaintext, row).block()),
        )
    }
}
