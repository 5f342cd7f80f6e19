-- A library as version 1 stores it. Every later release must open it, so never edit this file.
PRAGMA application_id = 1415007052;
PRAGMA user_version = 1;
PRAGMA journal_mode = WAL;

CREATE TABLE problems (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE);
CREATE TABLE devices (
    id INTEGER PRIMARY KEY, backend TEXT NOT NULL, name TEXT NOT NULL, architecture TEXT NOT NULL,
    units INTEGER NOT NULL, features TEXT NOT NULL,
    UNIQUE (backend, name, architecture, units, features)
);
CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    problem INTEGER NOT NULL REFERENCES problems, device INTEGER NOT NULL REFERENCES devices,
    driver TEXT NOT NULL, compiler TEXT NOT NULL,
    family TEXT NOT NULL, config TEXT NOT NULL, source_hash TEXT NOT NULL,
    outcome TEXT NOT NULL, reason TEXT, median_us REAL, spread_us REAL, samples INTEGER, error REAL,
    recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE INDEX trials_by_problem ON trials (problem, device);
CREATE TABLE winners (
    problem INTEGER NOT NULL REFERENCES problems, device INTEGER NOT NULL REFERENCES devices,
    driver TEXT NOT NULL, compiler TEXT NOT NULL,
    family TEXT NOT NULL, config TEXT NOT NULL, source_hash TEXT NOT NULL, median_us REAL NOT NULL,
    recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    PRIMARY KEY (problem, device)
);

INSERT INTO problems VALUES
    (1, '{"product":{"a":{"aligned":true,"batch_strides":[],"column_stride":1,"dtype":"float32","row_stride":3},"b":{"aligned":true,"batch_strides":[],"column_stride":1,"dtype":"float32","row_stride":4},"batch":[],"k":3,"m":2,"n":4,"out":{"aligned":true,"batch_strides":[],"column_stride":1,"dtype":"float32","row_stride":4},"precision":"full"}}'),
    (2, '{"triangle":{"batch":[],"columns":3,"out":{"aligned":true,"batch_strides":[],"column_stride":1,"dtype":"float32","row_stride":3},"rows":2,"upper":true,"x":{"aligned":true,"batch_strides":[],"column_stride":1,"dtype":"float32","row_stride":3}}}');
INSERT INTO devices VALUES (1, 'cpu', 'Some CPU', 'znver4', 2, 'avx2,fma');
INSERT INTO trials VALUES
    (1, 1, 1, 'driver 1', 'compiler 1', 'tiled', '{"order":"rows","pack":true,"rows":6}', 'abc',
     'ok', NULL, 12.5, 0.5, 9, 1e-7, '2026-01-01 00:00:00'),
    (2, 1, 1, 'driver 1', 'compiler 1', 'gemv', '{}', 'abc',
     'hung', 'no answer', NULL, NULL, NULL, NULL, '2026-01-01 00:00:01');
INSERT INTO winners VALUES
    (1, 1, 'driver 1', 'compiler 1', 'tiled', '{"order":"rows","pack":true,"rows":6}', 'abc', 12.5,
     '2026-01-01 00:00:02'),
    (2, 1, 'driver 1', 'compiler 1', 'gemv', '{}', 'abc', 3.0, '2026-01-01 00:00:03');
