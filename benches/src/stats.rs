//! Statistics that hold up on a host whose speed drifts.

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[values.len() / 2]))
}

/// How many times cheaper a contender is than the reference, over the rounds.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Ratio {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Ratio {
    /// Takes each round's costs as (reference, contender). Dividing within a round cancels drift.
    /// A round in which either cost is not positive has no ratio.
    pub fn of(rounds: impl IntoIterator<Item = (f64, f64)>) -> Option<Self> {
        let ratios: Vec<f64> = rounds
            .into_iter()
            .filter(|&(reference, contender)| reference > 0.0 && contender > 0.0)
            .map(|(reference, contender)| reference / contender)
            .collect();
        let ratios = ratios.into_iter();
        Some(Self {
            min: ratios.clone().reduce(f64::min)?,
            max: ratios.clone().reduce(f64::max)?,
            median: median(ratios)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_of_odd_even_and_no_values() {
        assert_eq!(median([9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([4.0, 100.0, 1.0, 2.0]), Some(3.0));
        assert_eq!(median([]), None);
    }

    #[test]
    fn ratios_are_taken_within_rounds() {
        // The ratio of the two medians would be 1.
        let ratio = Ratio::of([(10.0, 5.0), (40.0, 20.0), (20.0, 40.0)]);
        assert_eq!(ratio, Some(Ratio { median: 2.0, min: 0.5, max: 2.0 }));
    }

    #[test]
    fn a_cost_of_nothing_has_no_ratio() {
        assert_eq!(Ratio::of([(10.0, 0.0), (-1.0, 5.0)]), None);
    }
}
