//! Tails against mpmath (see data/tails.py) and SciPy.

use sidelight_stats::distribution::*;

#[track_caller]
pub fn assert_near(value: f64, expected: f64, relative: f64) {
    assert!((value - expected).abs() <= relative * expected.abs(), "{value} is not {expected}");
}

#[test]
fn tails_and_their_inverses_match_mpmath() {
    for line in include_str!("data/tails.csv").lines() {
        let (law, numbers) = line.split_once(',').unwrap();
        let numbers: Vec<f64> = numbers.split(',').map(|number| number.parse().unwrap()).collect();
        let [x, a, b, ln_p] = numbers[..] else { panic!("{line}") };
        let (tail, inverse) = match law {
            "normal" => (normal::ln_sf(x), normal::isf_ln(ln_p)),
            "student" => (student::ln_sf(x, a), student::isf_ln(ln_p, a)),
            "chi_square" => (chi_square::ln_sf(x, a), chi_square::isf_ln(ln_p, a)),
            _ => (fisher::ln_sf(x, a, b), fisher::isf_ln(ln_p, a, b)),
        };
        assert!((tail / ln_p - 1.0).abs() < 1e-10, "{line}: tail {tail}");
        assert!((inverse / x - 1.0).abs() < 1e-9, "{line}: inverse {inverse}");
    }
}

#[test]
fn edges_are_exact_and_nan_stays_nan() {
    for df in [1.0, 1e9] {
        assert_eq!(student::ln_sf(f64::INFINITY, df), f64::NEG_INFINITY);
        assert_eq!(student::ln_sf(f64::NEG_INFINITY, df), 0.0);
        assert_near(student::ln_sf(0.0, df), 0.5f64.ln(), 1e-15);
        assert_near(student::isf_ln(student::ln_sf(-2.0, df), df), -2.0, 1e-12);
        assert_eq!((chi_square::ln_sf(0.0, df), fisher::ln_sf(0.0, 3.0, df)), (0.0, 0.0));
        assert_eq!(fisher::ln_sf(f64::INFINITY, 3.0, df), f64::NEG_INFINITY);
        assert!(student::ln_sf(f64::NAN, df).is_nan() && student::isf_ln(f64::NAN, df).is_nan());
        assert!(fisher::ln_sf(f64::NAN, 2.0, df).is_nan() && chi_square::isf_ln(f64::NAN, df).is_nan());
    }
    assert!(student::ln_sf(1.0, f64::NAN).is_nan() && fisher::isf_ln(-3.0, 2.0, 0.0).is_nan());
    assert_eq!(student::isf_ln(-1e5, 1.0), f64::INFINITY);
    assert_eq!((normal::isf_ln(0.0), normal::isf_ln(f64::NEG_INFINITY)), (f64::NEG_INFINITY, f64::INFINITY));
    assert_near(student::ln_sf(1e200, 1.0), -(1e200 * std::f64::consts::PI).ln(), 1e-14);
}

#[test]
fn counting_matches_exact_values() {
    assert_near(ln_choose(52.0, 5.0), 2_598_960f64.ln(), 1e-14);
    assert_near(ln_choose(1e12, 2.0), (1e12 * (1e12 - 1.0) / 2.0f64).ln(), 1e-14);
    assert_eq!((ln_choose(5.0, 5.0), ln_choose(5.0, 6.0)), (0.0, f64::NEG_INFINITY));
    assert_near(binomial_at_least(9, 10, 0.5), 11.0 / 1024.0, 1e-13);
    let (low, high) = binomial_interval(7, 50, 0.95);
    assert_near(binomial_at_least(7, 50, low), 0.025, 1e-10);
    assert_near(binomial_at_least(8, 50, high), 0.975, 1e-10);
    assert_eq!(binomial_interval(0, 1000, 0.95).0, 0.0);
    assert_near(binomial_interval(0, 1000, 0.95).1, 1.0 - 0.025f64.powf(0.001), 1e-10);
}

#[test]
fn noncentral_laws_match_scipy() {
    assert_near(noncentral::fisher_sf(3.0, 2.0, 10.0, 0.5), 0.140650305509, 1e-9);
    assert_near(noncentral::fisher_sf(1.1, 1400.0, 200000.0, 80.0), 0.142625701425, 1e-9);
    assert_near(noncentral::fisher_sf(20.0, 255.0, 10000.0, 5000.0), 0.833079389251, 1e-9);
    assert_near(noncentral::fisher_sf(900.0, 1.0, 5.0, 1000.0), 0.647179164915, 1e-9);
    assert_near(noncentral::chi_square_sf(30.0, 7.5, 12.0), 0.101994619364, 1e-9);
    assert_near(noncentral::chi_square_sf(1000000.0, 10.0, 1001000.0), 0.693000685945, 1e-9);
}
