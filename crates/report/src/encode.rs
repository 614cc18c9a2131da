//! Packs figures for the page's script, within a budget that keeps the page small.

use base64::prelude::{BASE64_STANDARD, Engine};
use ndarray::Array2;
use serde_json::{Value, json};

use crate::figure::{Figure, HeatMap, Positions, Series};

/// The points that a page holds in all. One takes 5 to 11 bytes, or 22 with an interval.
const PAGE_POINTS: usize = 300_000;
/// A series keeps at least a low and a high for every other pixel.
const LEAST_POINTS: usize = 1000;

/// Each figure as JSON.
pub fn encode(figures: &[Figure]) -> Value {
    let sizes = figures.iter().flat_map(|figure| {
        figure.series.iter().map(length).chain(figure.heat_map.iter().map(|map| map.values.len()))
    });
    let limit = fair_share(sizes.collect()).max(LEAST_POINTS);
    let encode = |figure: &Figure| {
        json!({
            "guides": figure.guides,
            "series": figure.series.iter().map(|one| series(one, limit)).collect::<Value>(),
            "heat": figure.heat_map.as_ref().filter(|map| !map.values.is_empty()).map(|map| heat_map(map, limit)),
        })
    };
    figures.iter().map(encode).collect()
}

fn length(series: &Series) -> usize {
    series.y.len().max(series.low.len().min(series.high.len()))
}

/// The largest limit on each size that keeps their sum within the page's budget.
fn fair_share(mut sizes: Vec<usize>) -> usize {
    sizes.sort_unstable();
    let mut left = PAGE_POINTS;
    for (done, &size) in sizes.iter().enumerate() {
        let share = left / (sizes.len() - done);
        if size > share {
            return share;
        }
        left -= size;
    }
    PAGE_POINTS
}

/// The indices that hold each stretch's extremes. A stretch with no finite value keeps its gap.
fn extremes(series: &Series, limit: usize) -> Vec<usize> {
    let searches = [(&series.y, -1.0), (&series.y, 1.0), (&series.low, -1.0), (&series.high, 1.0)];
    let stretch =
        (length(series) * searches.iter().filter(|(values, _)| !values.is_empty()).count()).div_ceil(limit);
    let mut kept = vec![0, length(series) - 1];
    for start in (0..length(series)).step_by(stretch) {
        kept.extend(searches.iter().filter(|(values, _)| start < values.len()).map(|(values, sign)| {
            let finite = (start..values.len().min(start + stretch)).filter(|&i| values[i].is_finite());
            finite.max_by(|&a, &b| (sign * values[a]).total_cmp(&(sign * values[b]))).unwrap_or(start)
        }));
    }
    kept.sort_unstable();
    kept.dedup();
    kept
}

fn series(series: &Series, limit: usize) -> Value {
    let thinned = length(series) > limit;
    let kept = if thinned { extremes(series, limit) } else { (0..length(series)).collect() };
    let column = |values: &[f64]| {
        let kept = kept.iter().map(|&i| values.get(i).copied().unwrap_or(f64::NAN));
        (!values.is_empty()).then(|| numbers(&kept.collect::<Vec<_>>(), 1e-5))
    };
    let x = match series.x {
        Positions::Regular { first, step } if !thinned => {
            json!({ "first": first, "step": step, "count": kept.len() })
        }
        _ => numbers(&kept.iter().map(|&i| series.x.at(i)).collect::<Vec<_>>(), 0.0),
    };
    json!({
        "style": series.style, "thinned": thinned,
        "x": x, "y": column(&series.y), "low": column(&series.low), "high": column(&series.high),
    })
}

/// Pools cells by their largest magnitude, along whichever side is longer, until the map fits.
fn heat_map(map: &HeatMap, limit: usize) -> Value {
    let (rows, columns) = map.values.dim();
    let (mut tall, mut wide) = (1, columns.div_ceil(8192));
    // However crowded the page, a map keeps a cell for about every pixel of 32 rows.
    while rows.div_ceil(tall) > 8192
        || rows.div_ceil(tall) * columns.div_ceil(wide) > limit.max(32 * LEAST_POINTS)
    {
        if rows.div_ceil(tall) > columns.div_ceil(wide) { tall += 1 } else { wide += 1 }
    }
    let mut pooled = Array2::from_elem((rows.div_ceil(tall), columns.div_ceil(wide)), f64::NAN);
    for ((row, column), &value) in map.values.indexed_iter().filter(|(_, value)| value.is_finite()) {
        let cell = &mut pooled[(row / tall, column / wide)];
        if cell.is_nan() || value.abs() > cell.abs() {
            *cell = value;
        }
    }
    let side = |(first, step): (f64, f64), pool: usize, cells: usize| {
        let (from, to) = (first - step / 2.0, first + step * (cells as f64 - 0.5));
        json!({ "from": from, "to": to, "step": step * pool as f64, "count": cells.div_ceil(pool) })
    };
    json!({
        "label": map.label, "thinned": tall * wide > 1,
        "x": side(map.grid[0], wide, columns), "y": side(map.grid[1], tall, rows),
        "values": numbers(pooled.as_slice().unwrap_or_default(), 1e-5),
    })
}

/// Base 64 of little-endian floats: single ones where rounding moves no value by more than
/// `tolerance` of the values' spread, and none to zero.
fn numbers(values: &[f64], tolerance: f64) -> Value {
    let finite = || values.iter().copied().filter(|value| value.is_finite());
    let spread = finite().fold(f64::MIN, f64::max) - finite().fold(f64::MAX, f64::min);
    let survives = |value: f64| {
        let error = (f64::from(value as f32) - value).abs();
        error <= tolerance * spread && error <= 1e-6 * value.abs()
    };
    let (name, bytes): (_, Vec<u8>) = if finite().all(survives) {
        ("f32", values.iter().flat_map(|&value| (value as f32).to_le_bytes()).collect())
    } else {
        ("f64", values.iter().flat_map(|value| value.to_le_bytes()).collect())
    };
    json!({ name: BASE64_STANDARD.encode(bytes) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_lone_peaks_and_long_gaps() {
        let mut values: Vec<f64> = (0..1_000_000).map(|i| f64::from(i).sin()).collect();
        (values[123_457], values[987_651]) = (40.0, -40.0);
        values[500_000..510_000].fill(f64::NAN);
        let kept = extremes(&Series::line("", Positions::INDEX, values.clone()), 1000);
        assert!(kept.len() <= 1002 && kept.contains(&123_457) && kept.contains(&987_651));
        assert!(kept.iter().any(|&i| values[i].is_nan()));
    }

    #[test]
    fn small_series_leave_their_share_to_large_ones() {
        assert_eq!(fair_share(vec![1_000_000, 100, 1_000_000]), (PAGE_POINTS - 100) / 2);
    }

    #[test]
    fn precision_follows_the_data() {
        let is_single = |values: &[f64]| numbers(values, 1e-5).get("f32").is_some();
        assert!(is_single(&[0.1, 53.8, f64::NAN]));
        assert!(!is_single(&[10_000.01, 9_999.99]) && !is_single(&[1.0, 1e-300]));
    }
}
