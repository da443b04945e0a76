-- What one function of one tenant has used in the hour that starts at `hour`, in seconds since 1970.
CREATE TABLE usage_records (
  hour BIGINT NOT NULL,
  tenant TEXT NOT NULL,
  function TEXT NOT NULL,
  tenant_name TEXT NOT NULL,
  calls BIGINT NOT NULL,
  errors BIGINT NOT NULL,
  run_micros BIGINT NOT NULL,
  pod_millis BIGINT NOT NULL,
  memory_byte_seconds BIGINT NOT NULL,
  build_millis BIGINT NOT NULL,
  stored_bytes BIGINT NOT NULL,
  PRIMARY KEY (hour, tenant, function)
);
CREATE INDEX usage_records_by_tenant ON usage_records (tenant, hour, function);

-- Up to where each source's usage has been added, so that a repeated batch adds nothing.
CREATE TABLE usage_sources (
  name TEXT PRIMARY KEY,
  position BIGINT NOT NULL,
  updated BIGINT NOT NULL
);
