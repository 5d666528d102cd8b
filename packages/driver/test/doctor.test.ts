import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, it } from '@jest/globals';
import { MountTable } from '@hawser/sdk';
import { checkIoLimits, checkTar } from '../src/doctor/features.js';
import { checkPools } from '../src/doctor/health.js';
import { checkPropagation } from '../src/doctor/host.js';
import { poolProblems, staleHold, stuckOperations, unreferencedVolumes } from '../src/doctor/problems.js';

const folder = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'doctor-')));
afterAll(() => fs.rmSync(folder, { recursive: true }));

it('says whether I/O limits can be enforced, and never fails for them', async () => {
  const judge = (controllers) => {
    if (controllers) fs.writeFileSync(join(folder, 'cgroup.controllers'), controllers);
    return checkIoLimits(folder);
  };
  expect(await judge()).toMatchObject({ status: 'warning', detail: expect.stringContaining('does not use cgroup v2') });
  expect(await judge('cpu memory\n')).toMatchObject({ status: 'warning', detail: expect.stringContaining('no io') });
  expect(await judge('cpu io\n')).toMatchObject({ status: 'ok' });
  fs.writeFileSync(join(folder, 'cgroup.type'), 'domain\n');
  expect(await judge()).toMatchObject({ status: 'warning', remedy: expect.stringContaining('hostPID') });
});

it('warns unless tar is GNU tar', async () => {
  expect(await checkTar(process.env.PATH)).toMatchObject({ status: 'ok' });
  expect(await checkTar(folder)).toMatchObject({ status: 'warning', detail: expect.stringContaining('no tar') });
  fs.writeFileSync(join(folder, 'tar'), '#!/bin/sh\necho bsdtar 3.6.2\n', { mode: 0o755 });
  expect(await checkTar(folder)).toMatchObject({ status: 'warning', detail: expect.stringContaining('not GNU tar') });
});

it("judges propagation by the mount that kubelet's pods are on", () => {
  fs.mkdirSync(join(folder, 'pods'));
  const judge = (root, own) =>
    checkPropagation(
      folder,
      new MountTable(`1 0 8:1 / / rw ${root} - ext4 a rw\n2 1 8:1 /k ${folder} rw ${own} - ext4 a rw\n`),
    );
  expect(judge('master:1', 'shared:2').status).toBe('ok');
  expect(judge('shared:1', 'master:2')).toMatchObject({ status: 'failure', remedy: expect.stringContaining(folder) });
});

describe('a hold', () => {
  const now = Date.parse('2030-01-01T01:00:00Z');
  const driver = { node: 'n1', bootId: 'b', fencing: 'client' };
  const cluster = { nodes: new Map(Object.entries({ n1: true, n2: true, down: false })), gonePods: new Set(['gone']) };
  const holder = {
    handle: 'h',
    node: 'n1',
    bootId: 'b',
    mode: 'ReadWriteOnce',
    state: 'held',
    since: '2030-01-01T00:00:00Z',
  };
  const judge = (change) => staleHold({ ...holder, pods: [], ...change }, driver, now, cluster)?.join(' ');

  it.each([
    [{ mode: 'Delete' }, /volume delete h/],
    [{ state: 'revoking', problem: 'No right.' }, /No right.*volume fence h/],
    [{ state: 'fenced' }, /fenced off/],
    [{ node: 'down' }, /not Ready.*volume fence h/],
    [{ node: 'deleted' }, /not in the cluster/],
    [{ bootId: 'a' }, /before its last boot/],
    [{ pods: [{ uid: 'gone' }] }, /no longer exist/],
  ])('is stale with %j', (change, message) => expect(judge(change)).toMatch(message));

  it.each([
    {},
    { node: 'n2', bootId: 'c' },
    { pods: [{ uid: 'gone' }, { uid: 'live' }] },
    { mode: 'Delete', since: '2030-01-01T00:59:59Z' },
  ])('is not stale with %j', (change) => expect(judge(change)).toBeUndefined());
});

it('names only the operations, pools and volumes that need it', () => {
  const details = (problems) => problems.map(([detail]) => detail);
  const operations = [1000, 300_000].map((ageMs) => ({
    operation: 'stage',
    subject: 'h',
    ageMs,
    step: 'running mkfs',
  }));
  expect(details(stuckOperations({ operations }))).toEqual(['stage of h has run for 300 s, and is running mkfs.']);
  const pools = [
    { name: 'roomy', size: 100, free: 50, health: 'healthy' },
    { name: 'full', size: 100, free: 5, health: 'healthy' },
    { name: 'sick', size: 100, free: 50, health: 'degraded' },
  ];
  expect(details(poolProblems([{ name: 'n1', pools }])).map((text) => text.split(/\W/)[1])).toEqual(['full', 'sick']);
  const volumes = ['a', 'b'].map((name) => ({ name, handle: name, size: 1 }));
  expect(details(unreferencedVolumes(volumes, new Set(['a'])))).toEqual([expect.stringContaining('refers to b')]);
});

it('finds no fault in nodes that have no pools, as when only the controller has credentials', () => {
  expect(checkPools([{ name: 'n1', pools: [] }], 'cluster')).toMatchObject([{ status: 'ok' }]);
});
