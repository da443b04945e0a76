//! Triggers: who reads each topic, and how far each watch and timer has come.

use bytes::Bytes;

use crate::{
    NewCall, Quota, Result, Store, Tenant,
    sql::{Row, sql},
    transaction::Transaction,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trigger {
    /// It also names the trigger's queue, so it holds a `/`, which no function's name does.
    pub id: String,
    /// What the checkpoint refers to. A new revision starts again from `start`.
    pub revision: String,
    /// The checkpoint of a new trigger or revision.
    pub start: i64,
    /// The topic that it reads, or nothing.
    pub topic: String,
    pub function: String,
    pub spec: Bytes,
}

pub(crate) fn is_trigger(queue: &str) -> bool {
    queue.contains('/')
}

/// An object that a watch trigger has reported.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub uid: String,
    pub name: String,
    /// `None` once it is deleted.
    pub version: Option<i64>,
}

/// A trigger's step from one checkpoint to the next.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub from: i64,
    pub to: i64,
    pub calls: Vec<NewCall>,
    pub objects: Vec<Object>,
}

impl Store {
    pub async fn tenants_with_triggers(&self) -> Result<Vec<Tenant>> {
        self.run(None, async |tx| {
            let rows = tx.query(sql!("SELECT DISTINCT tenant, tenant_name FROM triggers")).await?;
            let tenant = |mut row: Row| Tenant { uid: row.text().into(), name: row.text().into() };
            Ok(rows.into_iter().map(tenant).collect())
        })
        .await
    }

    /// Stores these triggers, leaves those in `kept` as they are, and deletes the others with their
    /// pending calls.
    pub async fn set_triggers(
        &self,
        tenant: &Tenant,
        triggers: Vec<Trigger>,
        kept: Vec<String>,
    ) -> Result<()> {
        let name = tenant.name.clone();
        self.run(Some(tenant), async move |tx| {
            let text = "SELECT id, revision FROM triggers WHERE tenant = $1";
            for mut row in tx.query(sql!(text, tx.tenant())).await? {
                let (id, revision) = (row.text(), row.text());
                let stays = |new: &Trigger| new.id == id && new.revision == revision;
                if !kept.contains(&id) && !triggers.iter().any(stays) {
                    tx.delete_trigger(&id);
                }
            }
            for Trigger { id, revision, start, topic, function, spec } in &triggers {
                tx.execute(sql!(
                    "INSERT INTO triggers VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
                    ON CONFLICT (tenant, id) DO UPDATE SET topic = $5, function = $6, spec = $8",
                    tx.tenant(),
                    id,
                    &*name,
                    revision,
                    topic,
                    function,
                    *start,
                    spec,
                ));
            }
            Ok(())
        })
        .await
    }

    /// `None` if this revision of the trigger is not stored.
    pub async fn checkpoint(&self, tenant: &Tenant, trigger: &Trigger) -> Result<Option<i64>> {
        let trigger = trigger.clone();
        self.run(Some(tenant), async move |tx| tx.checkpoint(&trigger).await).await
    }

    pub async fn objects(&self, tenant: &Tenant, trigger: &Trigger) -> Result<Vec<Object>> {
        let id = trigger.id.clone();
        self.run(Some(tenant), async move |tx| {
            let text =
                "SELECT uid, name, version FROM objects WHERE tenant = $1 AND trigger_id = $2";
            let object = |mut row: Row| Object {
                uid: row.text(),
                name: row.text(),
                version: row.optional_integer(),
            };
            Ok(tx.query(sql!(text, tx.tenant(), &id)).await?.into_iter().map(object).collect())
        })
        .await
    }

    /// Stores the calls and the new checkpoint together. Returns false, and stores nothing, if the
    /// trigger is no longer at `progress.from`. The calls may take the tenant over its quota, or a
    /// step that is larger than the quota could never be made.
    pub async fn advance(
        &self,
        tenant: &Tenant,
        trigger: &Trigger,
        progress: Progress,
        quota: Quota,
    ) -> Result<bool> {
        let trigger = trigger.clone();
        self.run(Some(tenant), async move |tx| {
            if tx.checkpoint(&trigger).await? != Some(progress.from) {
                return Ok(false);
            }
            if !progress.calls.is_empty() {
                tx.admit(quota, 1, 1)?;
            }
            for call in progress.calls {
                tx.insert(call).await?;
            }
            progress.objects.iter().for_each(|object| tx.set_object(&trigger.id, object));
            let text = "UPDATE triggers SET checkpoint = $3 WHERE tenant = $1 AND id = $2";
            tx.execute(sql!(text, tx.tenant(), &trigger.id, progress.to));
            Ok(true)
        })
        .await
    }
}

impl Transaction {
    pub async fn trigger_spec(&mut self, id: &str) -> Result<Option<Bytes>> {
        let text = "SELECT spec FROM triggers WHERE tenant = $1 AND id = $2";
        Ok(self.query_one(sql!(text, self.tenant(), id)).await?.map(|mut row| row.blob()))
    }

    async fn checkpoint(&mut self, trigger: &Trigger) -> Result<Option<i64>> {
        let text =
            "SELECT checkpoint FROM triggers WHERE tenant = $1 AND id = $2 AND revision = $3";
        let row = self.query_one(sql!(text, self.tenant(), &trigger.id, &trigger.revision)).await?;
        Ok(row.map(|mut row| row.integer()))
    }

    /// The next claim deletes its calls, unless the trigger is back by then.
    fn delete_trigger(&mut self, id: &str) {
        self.execute(sql!("DELETE FROM triggers WHERE tenant = $1 AND id = $2", self.tenant(), id));
        let text = "DELETE FROM objects WHERE tenant = $1 AND trigger_id = $2";
        self.execute(sql!(text, self.tenant(), id));
        self.wake(id, self.now);
    }

    fn set_object(&mut self, trigger: &str, Object { uid, name, version }: &Object) {
        self.execute(match *version {
            Some(version) => sql!(
                "INSERT INTO objects VALUES ($1, $2, $3, $4, $5)
                ON CONFLICT (tenant, trigger_id, uid) DO UPDATE SET version = $5",
                self.tenant(),
                trigger,
                uid,
                name,
                version,
            ),
            None => sql!(
                "DELETE FROM objects WHERE tenant = $1 AND trigger_id = $2 AND uid = $3",
                self.tenant(),
                trigger,
                uid,
            ),
        });
    }
}
