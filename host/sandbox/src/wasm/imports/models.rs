use callbox_core::config::Grant;
use callbox_core::plugin::{ModelRequest, Request, WeightsOrigin};
use callbox_core::{Form, Name};

use super::wit::models::{self, Host};
use super::{Answer, Context};

impl Context {
    /// Checks the grant and the name, and keeps models out of reach of the plugin's own writes.
    fn model(&mut self, name: &str, parse: fn(&str) -> Result<Name, String>) -> Answer<Name> {
        self.require(Grant::Models)?;
        let name = self.parse_path(name, parse)?;
        Ok(if self.has(Grant::Files) { name.among_models() } else { name })
    }

    fn queue_model(&mut self, name: &str, request: ModelRequest) -> Answer {
        let bytes = name.len();
        let name = self.model(name, Name::entry)?;
        self.queue(Request::Model(name, request), bytes)
    }
}

impl From<models::Form> for Form {
    fn from(form: models::Form) -> Self {
        match form {
            models::Form::Resumable => Self::Resumable,
            models::Form::Serving => Self::Serving,
        }
    }
}

impl Host for Context {
    fn save(&mut self, name: String, form: models::Form) -> Answer {
        self.queue_model(&name, ModelRequest::Save(form.into()))
    }

    fn save_file(&mut self, name: String, form: models::Form) -> Answer {
        self.queue_model(&name, ModelRequest::SaveFile(form.into()))
    }

    fn save_as(&mut self, name: String, weights_only: bool) -> Answer {
        self.queue_model(&name, ModelRequest::SaveAs { weights_only })
    }

    fn load(&mut self, name: String) -> Answer {
        self.queue_model(&name, ModelRequest::Load)
    }

    fn roll_back(&mut self, name: String) -> Answer {
        self.queue_model(&name, ModelRequest::RollBack)
    }

    fn rolling_back(&mut self) -> Answer<bool> {
        self.require(Grant::Models)?;
        Ok(self.input.is_rolling_back)
    }

    fn remove(&mut self, name: String) -> Answer {
        self.queue_model(&name, ModelRequest::Remove)
    }

    fn mark_best(&mut self, name: String) -> Answer {
        self.queue_model(&name, ModelRequest::MarkBest)
    }

    fn hold(&mut self) -> Answer {
        self.require(Grant::Models)?;
        self.queue(Request::Hold, 0)
    }

    fn restore(&mut self) -> Answer {
        self.require(Grant::Models)?;
        self.queue(Request::Restore, 0)
    }

    fn weights_origin(&mut self) -> Answer<models::Origin> {
        self.require(Grant::Models)?;
        Ok(match self.input.weights_origin {
            _ if self.input.is_rolling_back => models::Origin::Aborted,
            WeightsOrigin::Training => models::Origin::Training,
            WeightsOrigin::Plugin => models::Origin::Plugin,
            WeightsOrigin::Aborted => models::Origin::Aborted,
        })
    }

    fn holding(&mut self) -> Answer<bool> {
        self.require(Grant::Models)?;
        Ok(self.input.is_holding)
    }

    fn check(&mut self, name: String) -> Answer {
        self.model(&name, Name::entry).map(drop)
    }

    fn entries(&mut self, folder: String) -> Answer<Vec<String>> {
        let name = self.model(&folder, Name::folder)?;
        Ok(self.readable_folder()?.entries(&name)?)
    }

    fn exists(&mut self, name: String) -> Answer<bool> {
        let name = self.model(&name, Name::entry)?;
        Ok(self.readable_folder()?.kind(&name)?.is_some())
    }
}
