//! Exact standard normal draws by Marsaglia and Tsang's ziggurat.
//!
//! Noise is most of a simulation's time. `rand_distr` has the same method behind a call that is never
//! inlined, with which a simulation takes 1.75 times as long.

use std::sync::LazyLock;

use rand::RngExt;
use rand_distr::Open01;

use crate::random::Stream;

const LAYERS: usize = 256;
/// Where the tail starts, and the area of each layer, when 256 equal layers cover the half bell.
const TAIL: f64 = 3.654_152_885_361_009;
const AREA: f64 = 0.004_928_673_233_99;

/// The half bell as a stack of rectangles, widest first. The first one's overhang stands for the tail.
pub(crate) struct Ziggurat {
    widths: [f64; LAYERS + 1],
    floors: [f64; LAYERS + 1],
}

pub(crate) static ZIGGURAT: LazyLock<Ziggurat> = LazyLock::new(|| {
    let mut widths = [0.0; LAYERS + 1];
    (widths[0], widths[1]) = (AREA / bell(TAIL), TAIL);
    for layer in 1..LAYERS - 1 {
        widths[layer + 1] = (-2.0 * (AREA / widths[layer] + bell(widths[layer])).ln()).sqrt();
    }
    Ziggurat { widths, floors: widths.map(bell) }
});

fn bell(x: f64) -> f64 {
    (-0.5 * x * x).exp()
}

impl Ziggurat {
    #[inline(always)]
    pub fn draw(&self, mut stream: Stream) -> f64 {
        let word = stream.word();
        let layer = word as usize % LAYERS;
        // The top 52 bits as the mantissa of a number from 2 to 4.
        let x = (f64::from_bits(word >> 12 | 2f64.to_bits()) - 3.0) * self.widths[layer];
        if x.abs() < self.widths[layer + 1] { x } else { self.overhang(stream, layer, x) }
    }

    /// About one draw in seventy is not under the layer above, and needs the curve itself.
    #[cold]
    #[inline(never)]
    fn overhang(&self, mut stream: Stream, layer: usize, x: f64) -> f64 {
        if layer > 0 {
            let (floor, roof) = (self.floors[layer], self.floors[layer + 1]);
            return if roof - (roof - floor) * stream.random::<f64>() < bell(x) {
                x
            } else {
                self.draw(stream)
            };
        }
        loop {
            let [beyond, height] = [TAIL, 1.0].map(|rate| -stream.sample::<f64, _>(Open01).ln() / rate);
            if 2.0 * height >= beyond * beyond {
                return (TAIL + beyond).copysign(x);
            }
        }
    }
}
