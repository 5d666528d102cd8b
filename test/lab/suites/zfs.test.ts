// One guest serves all of ZFS's tests, since it is slow to start and, being emulated, slow to run.
import { afterAll, beforeAll, describe, it } from '@jest/globals';
import { ENCRYPTED, expectToWorkInUse } from '../in-use.js';
import { LAB_START_MS } from '../labs.js';
import { type ZfsGuest, startZfsGuest } from '../zfs-guest.js';
import { LOCALPV } from '../zfs-localpv.js';
import { conformanceTests } from './zfs/conformance.js';
import { connectorTests } from './zfs/connectors.js';
import { copyTests } from './zfs/copies.js';
import { flexTests } from './zfs/flex.js';
import { machineTests } from './zfs/machine.js';
import { refusalTests } from './zfs/refusals.js';
import { replicaTests } from './zfs/replicas.js';
import { takeoverTests } from './zfs/takeover.js';
import { transferTests } from './zfs/transfers.js';
import { volumeTests } from './zfs/volumes.js';

const lab = {} as ZfsGuest;

beforeAll(async () => {
  Object.assign(lab, await startZfsGuest());
  await lab.sh('truncate -s 1G /other.img; zpool create -m none other /other.img');
  await lab.serve('lab', 'env', '--take-over', LOCALPV);
}, LAB_START_MS);

afterAll(() => lab.stop?.());

// First, since it lists every dataset after each check.
describe('conformance', () => conformanceTests(lab));
describe('flex', () => flexTests(lab));
describe('volumes', () => volumeTests(lab));
describe('copies', () => copyTests(lab));
describe('transfers', () => transferTests(lab, ['zfs']));
describe('refusals', () => refusalTests(lab));
describe('replicas and races', () => replicaTests(lab));
describe('takeover', () => takeoverTests(lab));
// Nothing to do with ZFS, but they need the guest's kernel.
describe('connectors', () => connectorTests(lab));
// The same goes for dm-crypt. The rest, with zvols, is in long/in-use.test.ts.
it('clones a busy local image that is encrypted', () =>
  expectToWorkInUse(lab, { module: '@hawser/backend-local', classes: [ENCRYPTED], steps: ['clone'], mib: 16 }));
// Last, since it takes the pools and the module away.
describe('machine', () => machineTests(lab));
