-- Times are milliseconds since 1970. On PostgreSQL, BLOB is read as BYTEA.

-- One row for each tenant that has calls. Every transaction locks it first.
CREATE TABLE tenants (
  uid TEXT PRIMARY KEY,
  name TEXT NOT NULL,
  sequence BIGINT NOT NULL DEFAULT 0,
  pending BIGINT NOT NULL DEFAULT 0,
  dead BIGINT NOT NULL DEFAULT 0,
  queued_bytes BIGINT NOT NULL DEFAULT 0,
  result_bytes BIGINT NOT NULL DEFAULT 0,
  sweep_at BIGINT NOT NULL DEFAULT 9223372036854775807,
  discarded BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE calls (
  tenant TEXT NOT NULL,
  id TEXT NOT NULL,
  sequence BIGINT NOT NULL,
  -- The function's name, or the id of the trigger that the call came from.
  queue TEXT NOT NULL,
  function TEXT NOT NULL,
  -- 0 pending, 1 finished, 2 dead.
  state BIGINT NOT NULL,
  created BIGINT NOT NULL,
  -- When a pending call was first due, or when any other call ended.
  since BIGINT NOT NULL,
  -- When the call may next be claimed. For a claimed call, that is the end of its lease.
  due BIGINT NOT NULL,
  lease BIGINT NOT NULL DEFAULT 0,
  attempts BIGINT NOT NULL DEFAULT 0,
  depth BIGINT NOT NULL,
  size BIGINT NOT NULL,
  dedup_key TEXT,
  order_key TEXT,
  reason TEXT NOT NULL DEFAULT '',
  result BLOB,
  payload BLOB,
  PRIMARY KEY (tenant, id)
);
CREATE INDEX calls_by_due ON calls (tenant, queue, due, sequence) WHERE state = 0;
CREATE INDEX calls_by_age ON calls (tenant, state, since, sequence);
CREATE UNIQUE INDEX calls_by_dedup_key ON calls (tenant, dedup_key) WHERE dedup_key IS NOT NULL;
CREATE INDEX calls_by_order_key ON calls (tenant, order_key, sequence) WHERE order_key IS NOT NULL;

CREATE TABLE triggers (
  tenant TEXT NOT NULL,
  id TEXT NOT NULL,
  tenant_name TEXT NOT NULL,
  revision TEXT NOT NULL,
  topic TEXT NOT NULL,
  function TEXT NOT NULL,
  checkpoint BIGINT NOT NULL,
  spec BLOB NOT NULL,
  PRIMARY KEY (tenant, id)
);
CREATE INDEX triggers_by_topic ON triggers (tenant, topic);

-- What each watch trigger has reported, so that it can tell what changed while it was down.
CREATE TABLE objects (
  tenant TEXT NOT NULL,
  trigger_id TEXT NOT NULL,
  uid TEXT NOT NULL,
  name TEXT NOT NULL,
  version BIGINT NOT NULL,
  PRIMARY KEY (tenant, trigger_id, uid)
);
