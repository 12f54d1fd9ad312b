-- A schema as a team keeps it.
set enable_nereids_planner = true;
create database if not exists shop;
use shop;

drop table if exists orders;
create table if not exists orders (
    `day`  date         not null comment 'the order''s day',
    id     bigint(20)   not null,
    total  decimalv3(12, 2) default '0',   # in euros; never null in practice
    note   varchar(32),
    index by_note (note) using inverted
) engine = olap
unique key (day, ID)
comment "Orders; one row each"
partition by range (day) (
    partition p2026 values [('2026-01-01'), ('2027-01-01')),
    partition rest values less than maxvalue
)
distributed by hash (id) buckets 4
properties ("replication_num" = "3");

/* Totals; kept by a job */
CREATE TABLE shop.Daily_Totals (day DATE, total BIGINT SUM DEFAULT "0")
AGGREGATE KEY (day) DISTRIBUTED BY HASH (day) BUCKETS AUTO;

CREATE VIEW recent AS SELECT id FROM orders;
INSERT INTO orders VALUES ('2026-01-01', 1, 2, 'a;b');
INSERT INTO orders VALUES ('2026-01-02', 2, 2, 'c');
