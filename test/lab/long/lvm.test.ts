import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { ENCRYPTED, expectToWorkInUse } from '../in-use.js';
import { type GuestLab, HAWSER, LAB_START_MS, REPO, startGuest } from '../labs.js';

const EXAMPLE = join(REPO, 'examples/lvm');

/** The guest is emulated, and the whole kit takes too long there for CI. `LVM_CHECKS=all` runs it. */
const CHECKS =
  process.env.LVM_CHECKS ??
  'attach/read-only,snapshot/larger,order/volume-snapshot-restore,expand/in-use,pool,interrupt/create';

/** Spares each command the work that only a lasting machine needs. */
const LVM_CONF = `
  devices { filter = ["a|^/dev/vdb$|", "r|.*|"] multipath_component_detection = 0 md_component_detection = 0 }
  global { use_aio = 0 thin_check_executable = "" }
  activation { monitoring = 0 }
  backup { backup = 0 archive = 0 }`;

let guest: GuestLab;

beforeAll(async () => {
  [guest] = await Promise.all([startGuest(), execa('npx', ['tsc', '-p', EXAMPLE], { cwd: REPO })]);
  await guest.run(['sh', '-c', 'echo "$0" >/etc/lvm/lvm.conf', LVM_CONF]);
  await guest.run(['vgcreate', 'lab', '/dev/vdb']);
  await guest.run(['lvcreate', '--type=thin-pool', '--size=512m', '--name=thin', 'lab']);
  await guest.run(['lvcreate', '--thin', '--virtualsize=8m', '--name=bystander', 'lab/thin']);
}, LAB_START_MS);

afterAll(() => guest?.stop());

it('the LVM example passes the kit, which leaves the pool as it found it', async () => {
  const only = CHECKS === 'all' ? [] : ['--only', CHECKS];
  const command = [
    'node',
    HAWSER,
    'conformance',
    EXAMPLE,
    '--parameter',
    'pool=lab/thin',
    '--expected-skips=grant,fence',
    ...only,
  ];
  const { stdout } = await guest.run(command, { stdout: ['pipe', 'inherit'] });
  expect(stdout).toMatch(/^[1-9]\d* passed, 0 failed/m);
  const left = await guest.run(['lvs', '--noheadings', '--options=lv_name', 'lab']);
  expect(left.stdout.trim().split(/\s+/)).toEqual(['bystander', 'thin']);
}, 3600_000);

const IN_USE = {
  module: join(EXAMPLE, 'dist/index.js'),
  usedCommand: `lvs --noheadings --units=b --nosuffix -o lv_size,data_percent lab/$0 | awk '{ print $1 * $2 / 100 }'`,
};

it("takes a mounted volume's snapshot under LVM's own freeze, and trims it", () =>
  expectToWorkInUse(guest, { ...IN_USE, classes: [{ pool: 'lab/thin' }], steps: ['trim', 'snapshot'] }));

it("takes an encrypted volume's snapshot under the engine's freeze, and grows it", () =>
  expectToWorkInUse(guest, { ...IN_USE, classes: [{ pool: 'lab/thin', ...ENCRYPTED }], steps: ['snapshot', 'grow'] }));

it('exports, imports and rolls back a volume', () =>
  expectToWorkInUse(guest, { ...IN_USE, classes: [{ pool: 'lab/thin' }], steps: ['transfer'], mib: 16 }));
