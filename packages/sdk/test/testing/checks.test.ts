import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { explainFailure, listChecks } from '@hawser/sdk/testing';
import { afterAll, describe, expect, it } from '@jest/globals';
import { BROKEN, ON_DEVICES, connectors, onIscsi } from './broken.js';
import { GIB, runOnFiler } from './filer.js';

const tempDir = mkdtempSync(join(tmpdir(), 'kit-checks-'));
afterAll(() => rmSync(tempDir, { recursive: true }));

const AWKWARD = {
  sizeStep: GIB,
  assignedIds: true,
  snapshotsGoWithVolume: true,
  volumesPerNode: 1,
  unknownCapacity: true,
  credentials: 'controller',
};

describe('a correct back end', () => {
  const idsOf = (results, wanted) => results.filter(({ status }) => status === wanted).map(({ id }) => id);
  const run = async (variant, selection) => {
    const results = await runOnFiler(tempDir, variant, { skip: ON_DEVICES, ...selection });
    expect(
      results.filter(({ status }) => status === 'failed').map((one) => `${one.id}\n${explainFailure(one)}`),
    ).toEqual([]);
    return idsOf(results, 'skipped').join(' ');
  };

  it('passes with no traits', async () => {
    expect(await run({}, { expectedSkips: ['grant'] })).toBe(
      'grant/repeat access/by-name access/others access/fenced outage/deadline trait/size-step trait/volumes-per-node ' +
        'trait/snapshots trait/connectors trait/credentials',
    );
  });

  it('passes with grants and every awkward trait, and need list no skip', async () => {
    expect(await run({ traits: { ...AWKWARD, labels: 'store' }, grants: true }, { expectedSkips: [] })).toBe(
      'pool/space report/capacity outage/deadline nodes/shared nodes/stranger nodes/failover trait/connectors new-pool/repeat',
    );
  });

  it('is not fenced by any check if the group `fence` is left out', async () => {
    expect(await run({}, { only: ['restart'], skip: ['fence'] })).toBe('restart/client restart/fence');
  });

  it('passes with its own labels under assigned ids', async () => {
    expect(await run({ traits: { assignedIds: true } }, { only: ['volume', 'snapshot', 'clone', 'ref'] })).toBe('');
  });
});

describe('a broken back end', () => {
  it('exists for each check', () => {
    const all = listChecks().map(({ id }) => id);
    expect([...BROKEN.map(({ id }) => id), ...ON_DEVICES].sort()).toEqual(all.sort());
  });

  it.each(BROKEN)('fails $id if it $fault', async (broken) => {
    const [result] = await runOnFiler(tempDir, broken, { only: [broken.id] });
    expect(`${result.status}\n${explainFailure(result)}`).toMatch(/^failed/);
    expect(explainFailure(result)).toMatch(broken.says);
    expect(readdirSync(tempDir)).toEqual([]);
  });
});

describe('a leak', () => {
  it('of a connected device fails its check', async () => {
    const replacements = [connectors({ find: async () => '/dev/null' })];
    const variant = {
      traits: { connectors: ['iscsi'] },
      methods: onIscsi((ref) => ref),
      options: { privileged: true, replacements },
    };
    const [result] = await runOnFiler(tempDir, variant, { only: ['attach/repeat'] });
    expect(result.detail).toMatch(/^The device \/dev\/null of kit-\S+ was left behind/);
  });

  it('of a label record fails its check', async () => {
    const methods = { create: () => Promise.reject(new Error('The job failed.')) };
    const [result] = await runOnFiler(tempDir, { traits: { labels: 'store' }, methods }, { only: ['volume/create'] });
    expect(result.detail).toMatch(/The label record \S+ was left behind\.$/);
  });
});
