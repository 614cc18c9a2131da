//! Power against the values of Whitnall and Oswald's paper, recomputed with SciPy.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;
use sidelight_stats::correction::Correction;
use sidelight_stats::distribution::normal;
use sidelight_stats::law::Law;
use sidelight_stats::normality::{MeanLaw, ShapiroWilk};
use sidelight_stats::power::effect::{Contrast, MaskedBit, mahalanobis, triangular};
use sidelight_stats::power::{Draws, Family, Notion, Rates, Statistic};
use sidelight_stats::root;

use crate::distribution::assert_near;

const T: Statistic = Statistic::PLAIN;

fn family(points: usize, leaks: usize, correction: Correction, alpha: f64) -> Family {
    Family { points, leaks, correction, alpha, notion: Notion::Individual }
}

fn traces(family: Family, effect: f64, power: f64) -> f64 {
    root::positive(|traces| family.closed_form(T, traces, effect).power - power, 1e3, 1e-12).ceil()
}

#[track_caller]
fn assert_rounds_to(value: f64, printed: f64, unit: f64) {
    assert!((value - printed).abs() <= 0.5 * unit, "{value} does not print as {printed}");
}

#[test]
fn table_2_gives_the_effects_detectable_with_balanced_errors() {
    let printed = [
        (0.05, [0.721, 0.228, 0.072, 0.023, 0.007]),
        (0.01, [0.980, 0.310, 0.098, 0.031, 0.010]),
        (1e-5, [1.736, 0.549, 0.174, 0.055, 0.017]),
    ];
    for (alpha, effects) in printed {
        for (traces, printed) in [1e2, 1e3, 1e4, 1e5, 1e6].into_iter().zip(effects) {
            assert_rounds_to(
                root::positive(|d| T.power(traces, d, alpha) - (1.0 - alpha), 1.0, 1e-9),
                printed,
                1e-3,
            );
        }
    }
}

#[test]
fn false_alarms_grow_with_the_points() {
    let level = Correction::Tvla.first_level(0.05, 1);
    assert_rounds_to(level, 6.795e-6, 1e-9);
    for (points, rate) in [(1_000, 0.0068), (10_000, 0.0657), (100_000, 0.4931), (1_000_000, 0.9989)] {
        assert_rounds_to(
            family(points, 0, Correction::None, level).closed_form(T, 1e3, 0.0).error_rate,
            rate,
            1e-4,
        );
    }
    assert_rounds_to(family(600, 0, Correction::Tvla, 0.05).closed_form(T, 1e3, 0.0).error_rate, 0.528, 1e-3);
}

#[test]
fn sample_sizes_and_the_cost_of_repeating() {
    for (alpha, total, repeated, ratio) in [(0.05, 19_622.0, 0.2585, 12.2), (1e-5, 69_137.0, 0.0588, 3.72)] {
        assert_near(traces(Family::single(alpha), 0.04, 0.8), total, 1e-3);
        assert_rounds_to(T.repeated_power(total, 0.04, alpha), repeated, 1e-4);
        let under =
            |notion| traces(Family { notion, ..family(12_000, 30, Correction::Tvla, alpha) }, 0.04, 0.95);
        let unit = if ratio > 10.0 { 0.1 } else { 0.01 };
        assert_rounds_to(under(Notion::Complete) / under(Notion::AtLeast(1)), ratio, unit);
    }
    assert_near(traces(Family::single(0.05), 0.01, 0.95), 519_789.0, 1e-3);
    assert_near(traces(family(1400, 1, Correction::Bonferroni, 0.05), 0.01, 0.95), 1_335_616.0, 1e-3);
}

#[test]
fn figure_7_with_independent_points() {
    for (correction, alpha, sizes) in [
        (Correction::None, 0.05, [32_487.0, 59_719.0, 960.0]),
        (Correction::Bonferroni, 0.05, [83_476.0, 124_649.0, 19_926.0]),
        (Correction::None, 1e-5, [91_870.0, 134_862.0, 24_130.0]),
    ] {
        for (notion, size) in
            [Notion::Individual, Notion::Complete, Notion::AtLeast(1)].into_iter().zip(sizes)
        {
            let found = traces(Family { notion, ..family(1400, 30, correction, alpha) }, 0.04, 0.95);
            // A plan rounds up to whole traces, and the reference rounds to the nearest.
            assert!((found - size).abs() <= 1.0, "{found} is not {size}");
        }
    }
}

#[test]
fn hotelling_follows_equation_9() {
    for (dimension, traces, alpha, power) in [
        (1, 2e4, 0.05, 0.8074),
        (10, 1e5, 0.05 / 140.0, 0.9184),
        (20, 1e5, 0.05 / 70.0, 0.8321),
        (1400, 2e5, 0.05, 0.4350),
    ] {
        assert_rounds_to(
            Statistic::Hotelling { share: 0.5, dimension }.power(traces, 0.04, alpha),
            power,
            1e-4,
        );
    }
}

#[test]
fn table_5_gives_the_moments_of_powers_of_a_normal() {
    let printed: [[f64; 8]; 6] = [
        [0.0, 1.0, 0.0, 3.0, 0.0, 15.0, 0.0, 105.0],
        [1.0, 2.0, 3.0, 15.0, 96.0, 755.0, 6.98e3, 7.44e4],
        [0.0, 15.0, 0.0, 46.0, 0.0, 1.02e4, 0.0, 6.25e6],
        [3.0, 96.0, 10.0, 207.0, 6.92e3, 3.44e5, 2.39e7, 2.2e9],
        [0.0, 945.0, 0.0, 733.0, 0.0, 7.34e6, 0.0, 4.01e11],
        [15.0, 1.02e4, 33.0, 3.04e3, 5.91e5, 2.1e8, 1.23e11, 1.11e14],
    ];
    for (power, row) in (1..).zip(printed) {
        let law = Law::normal().map(|z| z.powi(power));
        let moments =
            [law.mean(), law.variance()].into_iter().chain((3..=8).map(|k| law.standardised_moment(k)));
        for (moment, printed) in moments.zip(row) {
            assert_rounds_to(moment, printed, 10f64.powf(printed.log10().floor() - 2.0).max(1.0));
        }
    }
}

#[test]
fn table_6_gives_the_effects_of_clusters() {
    let printed = [
        (1, [0.040; 9]),
        (7, [0.106, 0.048, 0.041, 0.080, 0.093, 0.201, 0.080, 0.043, 0.041]),
        (20, [0.179, 0.068, 0.044, 0.126, 0.096, 0.201, 0.126, 0.054, 0.042]),
        (1400, [0.219, 0.217, 0.278, 0.219, 0.217, 0.278, 0.219, 0.079, 0.047]),
    ];
    for (size, row) in printed {
        let half = usize::div_ceil(size, 2).min(30);
        let cases = [(size, size.min(30)), (size, half), (half, half)]
            .map(|case| [1, 10, 50].map(|band| (case, band)));
        for (((size, leaking), band), printed) in cases.into_iter().flatten().zip(row) {
            let distance = mahalanobis(size, leaking, band, |i, j| triangular(band, i - j)).unwrap();
            assert_rounds_to(0.04 * distance, printed, 1e-3);
        }
    }
    assert_eq!(mahalanobis(3, 1, 3, |_, _| 1.0), None);
}

fn white(points: usize) -> impl Fn(std::ops::Range<usize>) -> Vec<f32> + Sync {
    move |rows| {
        Xoshiro256PlusPlus::seed_from_u64(rows.start as u64)
            .sample_iter(StandardNormal)
            .take(rows.len() * points)
            .collect()
    }
}

#[track_caller]
fn assert_agree(simulated: Rates, other: Rates) {
    let errors = simulated.errors.unwrap();
    let allowed = if other.errors.is_some() { 5.5 } else { 4.0 };
    assert!(
        (simulated.power - other.power).abs() < allowed * errors.power
            && (simulated.error_rate - other.error_rate).abs() < allowed * errors.error_rate
            && (simulated.false_discovery_rate - other.false_discovery_rate).abs()
                < allowed * errors.false_discovery_rate,
        "{simulated:?} is not {other:?}"
    );
}

#[test]
fn both_simulations_agree_with_the_closed_forms_and_each_other() {
    let families = Correction::ALL
        .map(|correction| Family { notion: Notion::AtLeast(5), ..family(200, 10, correction, 0.1) });
    let dense = Draws::dependent(&families, &Vec::from_iter(40..50), 10_000, &white(200));
    let unequal = Statistic::T { share: 0.2, variance_ratio: 2.0, exact: false };
    for (family, statistic) in families.iter().flat_map(|family| [(family, T), (family, unequal)]) {
        let other = if family.has_one_level() {
            family.closed_form(statistic, 5e3, 0.1)
        } else {
            Draws::independent(family, statistic, 10_000, 1).rates(family, statistic, 5e3, 0.1)
        };
        assert_agree(dense.rates(family, statistic, 5e3, 0.1), other);
    }
    let family = family(1_000_000_000, 4, Correction::Bonferroni, 0.05);
    for statistic in [Statistic::Hotelling { share: 0.5, dimension: 10 }, Statistic::Anova { classes: 9 }] {
        let effect = root::positive(|effect| statistic.power(300.0, effect, family.level()) - 0.6, 1.0, 1e-6);
        let simulated =
            Draws::independent(&family, statistic, 5000, 2).rates(&family, statistic, 300.0, effect);
        assert_agree(simulated, family.closed_form(statistic, 300.0, effect));
    }
}

#[test]
fn stepwise_corrections_meet_their_known_rates() {
    let bh = family(1400, 30, Correction::Bh, 0.05);
    let rates = Draws::independent(&bh, T, 20_000, 3).rates(&bh, T, 4e4, 0.04);
    assert!(
        (rates.false_discovery_rate - 0.05 * 1370.0 / 1400.0).abs()
            < 4.0 * rates.errors.unwrap().false_discovery_rate
    );

    // A hundred copies of one statistic are one test, and max-T pays for one.
    let max_t = family(100, 1, Correction::MaxT, 0.05);
    let copies = |rows| white(1)(rows).into_iter().flat_map(|z| [z; 100]).collect();
    let rates = Draws::dependent(&[max_t], &[7], 20_000, &copies).rates(&max_t, T, 2e4, 0.04);
    assert!((rates.power - T.power(2e4, 0.04, 0.05)).abs() < 4.0 * rates.errors.unwrap().power);
}

#[test]
fn a_masked_bit_has_the_effect_that_theory_gives() {
    let device = |order, bits| MaskedBit { order, bits, share: 0.5 };
    assert_near(device(1, 1).effect(0.25).0, 1.0, 1e-9);
    assert_near(device(1, 8).effect(2.0).0, 2.0 * (2.0f64 / 8.0 / (1.0 + 2.0 * 7.0 / 8.0)).sqrt(), 1e-9);
    // In heavy noise the score is Hermite's polynomial, whose mean is ±√k! times the shares' product.
    for (order, factorial) in [(2, 2.0f64), (3, 6.0), (4, 24.0)] {
        let expected = 2.0 * factorial.sqrt() * (1e-3 / order as f64).powf(order as f64 / 2.0);
        assert_near(device(order, 1).effect(1e-3).0, expected, 3e-3);
        assert_near(device(order, 1).snr(expected).unwrap(), 1e-3, 3e-3);
    }
    assert_eq!(device(1, 8).snr(1.0), None);
    let weights = Vec::from_iter((0..256u32).map(|value| f64::from(value.count_ones())));
    assert_near(Contrast::of_table(&weights, 5, 3, 10.0).on_score(3).0, device(3, 8).effect(10.0).0, 1e-9);
}

#[test]
fn shapiro_wilk_matches_scipy_and_holds_its_level() {
    let sample: Vec<f64> = (1..=40).map(|rank| f64::from(rank).powf(1.5)).collect();
    let (statistic, ln_p) = ShapiroWilk::new(40).unwrap().test(&sample);
    assert_near(statistic, 0.9327535481, 1e-7);
    assert_near(ln_p.exp(), 0.0198276679, 1e-5);
    let rejected =
        MeanLaw::new(&Law::normal(), 7).rejections(&ShapiroWilk::new(1000).unwrap(), 0.05, 4000, 0);
    assert!((150..250).contains(&rejected), "{rejected}");
}

#[test]
fn the_law_of_a_mean_has_the_exact_tails() {
    use sidelight_stats::distribution::chi_square::ln_sf;
    for traces in [100, 10_000, 100_000_000] {
        let (count, squares) = (traces as f64, Law::normal().map(|z| z * z));
        let reach = 4.5 * (2.0 * count).sqrt();
        let exact = ln_sf(count + reach, count).exp() - ln_sf(count - reach, count).exp_m1();
        assert_near(MeanLaw::new(&squares, traces).beyond(4.5), exact, 0.01);
    }
    assert_near(MeanLaw::new(&Law::normal(), 1).beyond(2.0), 2.0 * normal::cdf(-2.0), 0.01);
}
