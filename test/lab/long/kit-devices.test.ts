// The kit's checks of what the engine adds to a block volume. Each passes on real storage, and catches a back end of its own.
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { type GuestLab, HAWSER, LAB_START_MS, REPO, install, startGuest } from '../labs.js';
import { MODIFICATION } from '../suites/zfs/conformance.js';

const BROKEN_LOCAL = `${REPO}/test/lab/fixtures/broken-local.js`;
const ENCRYPTION = ['data', 'wrong-key', 'expand', 'snapshot', 'clone', 'rekey'].map((name) => `encrypt/${name}`);
const ANYWHERE = ['limit/kept', 'limit/applied', 'freeze/closed-file', 'group/instant', 'group/whole', 'trim/free'];

type Run = (command: string[], options?: object) => Promise<{ stdout: unknown }>;

async function expectToPass(run: Run, ids: string[], backend = ['local']) {
  const { stdout } = await run(['node', HAWSER, 'conformance', ...backend, '--only', ids.join()], { reject: false });
  process.stderr.write(`${stdout}\n`);
  expect(stdout).toContain(`${ids.length} passed, 0 failed, 0 skipped`);
  return stdout;
}

function describeBroken(run: Run, rows: [id: string, fault: string, breach: RegExp][]) {
  describe('a broken back end', () => {
    let results;
    beforeAll(async () => {
      const { stdout } = await run(['node', BROKEN_LOCAL, JSON.stringify(rows)]);
      results = String(stdout)
        .split('\n')
        .map((line) => JSON.parse(line));
    });

    it.each(rows.map((row, index) => [...row, index] as const))('fails %s if it %s', (id, _fault, breach, index) => {
      expect(results[index]).toMatchObject({ id, status: 'failed', detail: expect.stringMatching(breach) });
    });
  });
}

describe('on the host', () => {
  const run: Run = ([program, ...args], options) => execa(program, args, options);
  beforeAll(() => install('host'), LAB_START_MS);

  it('passes local', () => expectToPass(run, ANYWHERE));

  describeBroken(run, [
    ['encrypt/refused', 'plans a device and makes a folder', /no block device|refused only with/],
    ['limit/kept', 'only adds labels', /maxReadIops: 5000/],
    ['freeze/closed-file', "leaves out a client's last writes", /closed file in the restore/],
    ['freeze/closed-file', 'leaves a filesystem frozen', /still frozen/],
    ['group/instant', 'copies a snapshot only when it is first restored', /have the counts/],
    ['trim/free', 'widens a discard to the next 16 MiB', /trimmed volume does not hold|mount|fsck/],
  ]);
});

describe('in the guest', () => {
  let guest: GuestLab;
  const run: Run = (command, options) => guest.run(command, options);

  beforeAll(async () => {
    guest = await startGuest();
    const cgroups = 'mountpoint -q $0 || mount -t cgroup2 none $0; mkdir -p $0/pods';
    await guest.run(['sh', '-ec', cgroups, '/sys/fs/cgroup']);
  }, LAB_START_MS);
  afterAll(() => guest?.stop());

  it('passes local', async () => {
    expect(await expectToPass(run, [...ENCRYPTION, ...ANYWHERE])).not.toContain('Only the report');
  });

  it.each([
    ['zfs', ['encrypt/refused', 'modify/in-use', 'modify/given', 'group/whole']],
    ['ext4', [...ENCRYPTION, ...ANYWHERE, 'modify/in-use', 'modify/given', 'modify/unsuitable']],
  ])('passes ZFS with the filesystem %s', async (fstype, ids) => {
    const pool = `kit-${fstype}`;
    await guest.run(['sh', '-ec', 'truncate -s 1G /$0.img; zpool create -m none $0 /$0.img', pool]);
    try {
      await expectToPass(run, ids, [
        'zfs',
        `--parameter=poolname=${pool}`,
        `--fs-type=${fstype}`,
        ...MODIFICATION[fstype],
      ]);
    } finally {
      await guest.run(['sh', '-ec', 'zpool destroy $0; rm /$0.img', pool]);
    }
  });

  describeBroken(run, [
    ['encrypt/data', 'attaches only 32 MiB', /takes no write at its end/],
    ['encrypt/wrong-key', 'stamps a volume that it attaches', /device has changed/],
    ['encrypt/expand', 'does not refresh a device', /has 32Mi, not 64Mi/],
    ['encrypt/snapshot', 'copies only 32 MiB', /does not end in its origin's data/],
    ['encrypt/clone', 'copies only 32 MiB', /does not end in its origin's data/],
    ['encrypt/rekey', 'keeps the first header', /does not open volume/],
    ['limit/applied', 'does not label a volume in use', /locked while it is attached/],
  ]);
});
