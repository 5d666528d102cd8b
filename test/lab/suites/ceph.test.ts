import backend from '@hawser/backend-ceph';
import { describeConformance } from '@hawser/sdk/testing';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { CSI_SANITY, IO_LIMITS, SANITY_CHECKS, runCsiSanity } from '../csi-sanity.js';
import { startDriver } from '../driver.js';
import { LAB_START_MS, scratch } from '../labs.js';
import { badInputTests } from './ceph/bad-input.js';
import { dataPathTests } from './ceph/data-path.js';
import { draftTests } from './ceph/drafts.js';
import { garbageCollectionTests } from './ceph/garbage-collection.js';
import { type Harness, startHarness } from './ceph/harness.js';
import { namingTests } from './ceph/naming.js';
import { removalTests } from './ceph/removal.js';
import { sizeTests } from './ceph/sizes.js';
import { takeoverTests } from './ceph/takeover.js';
import { transferTests } from './ceph/transfers.js';
import { volumeTests } from './ceph/volumes.js';

let harness: Harness;

beforeAll(async () => void (harness = await startHarness()), LAB_START_MS);
afterAll(() => harness?.stop());

describe('volumes', () => volumeTests(() => harness));
describe('the data path', () => dataPathTests(() => harness));
describe('names in Ceph and on a PV', () => namingTests(() => harness));
describe('sizes and space', () => sizeTests(() => harness));
describe('removing deleted images', () => removalTests(() => harness));
describe('drafts', () => draftTests(() => harness));
describe('garbage collection', () => garbageCollectionTests(() => harness));
describe('bad input', () => badInputTests(() => harness));
describe('transfers', () => transferTests(() => harness));
describe('taking over from ceph-csi', () => takeoverTests(() => harness));

(CSI_SANITY ? describe : describe.skip)('csi-sanity', () => {
  it.each([
    ['mount', { pool: 'rbd' }],
    ['block', { pool: 'rbd' }],
    ['mount', { fsName: 'cephfs' }],
  ] as const)('passes for %s access with %j', async (accessType, parameters) => {
    const dir = scratch();
    const settings = Object.entries(harness.users.both.config).flatMap(([key, value]) => ['--set', `${key}=${value}`]);
    const driver = await startDriver(dir, ['--backend', 'ceph', '--store', 'embedded', ...settings]);
    try {
      const [{ endpoint }, mutableParameters] = [driver, 'pool' in parameters ? IO_LIMITS : {}];
      const { passed, failures } = await runCsiSanity({ endpoint, accessType, parameters, mutableParameters, dir });
      process.stderr.write(`csi-sanity, ${accessType} access with ${JSON.stringify(parameters)}: ${passed} passed\n`);
      expect(failures.slice(-6000)).toBe('');
      expect(passed).toBeGreaterThanOrEqual(SANITY_CHECKS);
    } finally {
      await driver.stop();
    }
  });
});

// long/ceph-interruption.test.ts interrupts these at each call into librados, in far less time than the kit takes.
const INTERRUPTED_ELSEWHERE = ['create', 'delete', 'expand', 'snapshot', 'delete-snapshot', 'restore', 'clone'].map(
  (name) => `interrupt/${name}`,
);

const SKIPS = { RBD: ['grant'], CephFS: ['grant', 'attach/read-only', 'attach/busy', 'fence/filesystem'] };

const CHECKS = {
  RBD: { skip: [...INTERRUPTED_ELSEWHERE, 'limit', 'group/whole'] },
  // The manager takes several seconds over each copy, so only two checks that make one are run. long/ceph-kit has the rest.
  CephFS: {
    only: [
      ...['volume', 'attach', 'mount', 'expand', 'fence', 'pool/report', 'static'],
      ...['snapshot/create', 'snapshot/repeat', 'snapshot/data', 'order/origin-clone'],
      ...['outage/get', 'outage/list', 'outage/delete', 'nodes/view', 'nodes/labels', 'nodes/shared'],
    ],
  },
};

for (const [kind, parameters, staticAttributes] of [
  ['CephFS', { fsName: 'cephfs' }, { fsName: 'cephfs', rootPath: '{subvolumePath}' }],
  ['RBD', { pool: 'rbd' }, { pool: 'rbd', image: '{name}' }],
] as const) {
  const limits = { settleMs: 45_000, pageSize: 4, maxKills: 7 };
  const options = () => ({
    backend,
    ...harness.users.both,
    parameters,
    staticAttributes,
    tempDir: scratch(),
    ...limits,
  });
  describeConformance({ describe, it, beforeAll, afterAll }, `conformance of ${kind}`, options, {
    ...CHECKS[kind],
    expectedSkips: SKIPS[kind],
  });
}
