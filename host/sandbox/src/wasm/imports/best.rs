use callbox_core::Best;
use callbox_core::plugin::{Request, check_best};

use super::wit::best::{Evaluation, Host};
use super::{Answer, Context, Refusal};

impl Host for Context {
    fn report(&mut self, best: Option<Evaluation>) -> Answer {
        let best = best.map(|Evaluation { metric, value, higher_is_better, epoch, step }| Best {
            metric,
            value,
            higher_is_better,
            epoch,
            step,
        });
        let problem = best.as_ref().and_then(|best| check_best(best, self.input.position).err());
        let request = Request::ReportBest(best);
        self.require_any(request.grants())?;
        match problem {
            Some(problem) => Err(Refusal::invalid(problem)),
            None => self.queue(request, 0),
        }
    }
}
