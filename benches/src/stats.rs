//! Statistics that hold up on a host whose speed drifts.

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quartiles(values).map(|[_, median, _]| median)
}

fn quartiles(values: impl IntoIterator<Item = f64>) -> Option<[f64; 3]> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)? as f64;
    Some([0.25, 0.5, 0.75].map(|share| {
        let at = share * last;
        let (below, above) = (values[at.floor() as usize], values[at.ceil() as usize]);
        below + (above - below) * at.fract()
    }))
}

/// How many times cheaper a contender is than another, over the rounds.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Ratio {
    pub median: f64,
    pub lower_quartile: f64,
    pub upper_quartile: f64,
    pub rounds: usize,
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
        let rounds = ratios.len();
        let [lower_quartile, median, upper_quartile] = quartiles(ratios)?;
        Some(Self { median, lower_quartile, upper_quartile, rounds })
    }

    /// Half of the median's 95% confidence interval, as a share of it: a box plot's notch.
    /// A handful of rounds says nothing about it.
    pub fn error(&self) -> Option<f64> {
        let spread = (self.upper_quartile - self.lower_quartile) / self.median;
        (self.rounds >= 5).then(|| 1.57 * spread / (self.rounds as f64).sqrt())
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
        assert_eq!(
            ratio,
            Some(Ratio { median: 2.0, lower_quartile: 1.25, upper_quartile: 2.0, rounds: 3 })
        );
    }

    #[test]
    fn a_cost_of_nothing_has_no_ratio() {
        assert_eq!(Ratio::of([(10.0, 0.0), (-1.0, 5.0)]), None);
    }
}
