import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { parse } from 'yaml';
import { LAB_START_MS, REPO, install, scratch } from '../labs.js';

const RULES = join(REPO, 'deploy/monitoring/alerts.yaml');

/** Each series with its values, one a minute, in promtool's notation. */
type Series = Record<string, string>;

const level = (name: string, value: number): Series => ({ [name]: `${value}+0x1500` });
const gauge = (name: string, bad: number, good: number) => [level(name, bad), level(name, good)] as const;
const operations = (outcome: string): Series => ({
  'hawser_operations_total{outcome="OK"}': '0+4x30',
  [`hawser_operations_total{outcome="${outcome}"}`]: '0+1x30',
});
const pool = (free: number) => ({ ...level('hawser_pool_free_bytes', free), ...level('hawser_pool_size_bytes', 100) });

/** The first minute in which each alert fires, the series that make it fire, and some that must not. */
const CASES: Record<string, readonly [minute: number, bad: Series, good: Series]> = {
  // A target that never was Hawser is somebody else's trouble.
  HawserDown: [6, { up: '1 0+0x9', hawser_store_up: '1 stale' }, { up: '1 0+0x9' }],
  HawserStoreUnreachable: [2, ...gauge('hawser_store_up', 0, 1)],
  HawserStateUnwritable: [1, ...gauge('hawser_state_writable', 0, 1)],
  HawserTaskFailing: [5, level('hawser_failing_tasks', 1), { hawser_failing_tasks: '1 0+0x9' }],
  HawserVolumeAbnormal: [2, ...gauge('hawser_volume_abnormal', 1, 0)],
  HawserOperationStuck: [
    11,
    { hawser_oldest_operation_age_seconds: '0+60x20' },
    level('hawser_oldest_operation_age_seconds', 60),
  ],
  HawserOperationsFailing: [16, operations('Timeout'), operations('InUse')],
  HawserFenceFailed: [
    1,
    { 'hawser_fences_total{outcome="failed"}': '0 1' },
    { 'hawser_fences_total{outcome="fenced"}': '0 1' },
  ],
  // One controller's stale count is not enough.
  HawserControllersNotApart: [
    10,
    { ...level('hawser_controller_nodes{pod="a"}', 1), ...level('hawser_controller_nodes{pod="b"}', 1) },
    { ...level('hawser_controller_nodes{pod="a"}', 1), ...level('hawser_controller_nodes{pod="b"}', 2) },
  ],
  HawserHoldStuckRevoking: [5, level('hawser_holds{state="revoking"}', 1), level('hawser_holds{state="held"}', 1)],
  HawserNodeStillFenced: [1440, ...gauge('hawser_holds{state="fenced"}', 1, 0)],
  HawserPoolUnhealthy: [5, ...gauge('hawser_pool_healthy', 0, 1)],
  HawserPoolFillingUp: [15, pool(9), pool(11)],
  HawserSpaceNotFreed: [360, ...gauge('hawser_pool_freeing_volumes', 1, 0)],
};

/** A promtool test that `alert`, or else no alert, fires at `minute`. */
function firing(series: Series, minute: number, alert?: string) {
  const expr = 'count by (alertname) (ALERTS{alertstate="firing"})';
  const samples = alert ? [{ labels: `{alertname="${alert}"}`, value: 1 }] : [];
  return {
    interval: '1m',
    input_series: Object.entries(series).map(([series, values]) => ({ series, values })),
    promql_expr_test: [{ expr, eval_time: `${minute}m`, exp_samples: samples }],
  };
}

const promtool = async (...args: string[]) => (await execa('promtool', args, { all: true })).all;

beforeAll(() => install('promtool'), LAB_START_MS);

it('are valid, and each has a case here and a row in the manual', async () => {
  expect(await promtool('check', 'rules', '--lint-fatal', RULES)).toContain('SUCCESS');
  const alerts = parse(readFileSync(RULES, 'utf8')).groups.flatMap(({ rules }) => rules.map(({ alert }) => alert));
  expect(Object.keys(CASES)).toEqual(alerts);
  const manual = readFileSync(join(REPO, 'docs/monitoring.md'), 'utf8');
  expect(manual.match(/(?<=^\| `)Hawser\w+/gm).sort()).toEqual(alerts.sort());
});

it.each(Object.entries(CASES))('%s fires in time, and only for its cause', async (alert, [minute, bad, good]) => {
  const file = join(scratch(), 'test.json');
  const tests = [firing(bad, minute - 1), firing(bad, minute, alert), firing(good, minute)];
  writeFileSync(file, JSON.stringify({ rule_files: [RULES], evaluation_interval: '1m', tests }));
  expect(await promtool('test', 'rules', file)).toContain('SUCCESS');
});
