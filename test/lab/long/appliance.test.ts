// The example's back end in the guest, with the kernel's initiator. The appliance and tgt run on the host.
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { APPLIANCE_SANITY_CHECKS, type ApplianceLab, GIB, imagesIn, startApplianceLab } from '../appliance.js';
import { CSI_SANITY, IO_LIMITS, runCsiSanity } from '../csi-sanity.js';
import { ENCRYPTED, expectToWorkInUse } from '../in-use.js';
import { type GuestLab, HAWSER, LAB_START_MS, REPO, eventually, startGuest } from '../labs.js';

const EXAMPLE = join(REPO, 'examples/appliance');
const DIR = `/var/lib/appliance-${randomUUID().slice(0, 8)}`;
const LIMIT_MS = 2 * 3600_000;

/** With QEMU's user network, this is the host's loopback. */
const HOST = '10.0.2.2';

const SET_UP = `
  modprobe -a virtio_net sd_mod
  if ! ip route get ${HOST} &>/dev/null; then
    udevadm settle; link=$(ls /sys/class/net | grep -vx lo)
    ip address add 10.0.2.15/24 dev $link; ip link set $link up
  fi
  grep -qs ^InitiatorName= /etc/iscsi/initiatorname.iscsi || echo "InitiatorName=$(iscsi-iname)" >/etc/iscsi/initiatorname.iscsi
  grep -q @ISCSIADM /proc/net/unix || iscsid </dev/null &>/dev/null
  mkdir ${DIR}`;

let guest: GuestLab;
let lab: ApplianceLab;
let settings: string[];

const sh = async (script: string, options = {}) => (await guest.run(['bash', '-ec', script], options)).stdout;
const copyIn = (file: string, name: string) => sh(`cat >${DIR}/${name}`, { input: readFileSync(file) });

const inUse = () => ({
  module: join(EXAMPLE, 'dist/index.js'),
  config: { url: lab.config.url, tokenFile: `${DIR}/token`, chapFile: `${DIR}/chap` },
});

async function expectNothingLeft() {
  const sessions = await sh('grep -sh example.appliance /sys/class/iscsi_session/*/targetname || :');
  expect([sessions, imagesIn(lab.dir)]).toEqual(['', []]);
}

beforeAll(async () => {
  [guest, lab] = await Promise.all([
    startGuest({ env: { VM_NIC: 'user,model=virtio-net-pci' } }),
    startApplianceLab({ advertise: HOST }),
    execa('npx', ['tsc', '-p', EXAMPLE], { cwd: REPO }),
  ]);
  await sh(SET_UP);
  await Promise.all([copyIn(lab.config.tokenFile, 'token'), copyIn(lab.config.chapFile, 'chap')]);
  settings = [`--set=url=${lab.config.url}`, `--set=tokenFile=${DIR}/token`, `--set=chapFile=${DIR}/chap`];
}, LAB_START_MS);

afterAll(async () => {
  await guest?.run(['rm', '-rf', '--one-file-system', DIR], { reject: false });
  await Promise.all([guest?.stop(), lab?.stop()]);
});

it(
  'passes the kit',
  async () => {
    // Such as `--only fence`.
    const chosen = process.env.APPLIANCE_FLAGS?.split(' ') ?? [];
    const skips = '--expected-skips=clone,order/origin-clone,order/clone-origin,interrupt/clone,pool/space';
    const command = [
      'node',
      HAWSER,
      'conformance',
      EXAMPLE,
      ...settings,
      `--temp-dir=${DIR}`,
      '--page-size=3',
      skips,
      ...chosen,
    ];
    const { stdout } = await guest.run(command, { stdout: ['pipe', 'inherit'] });
    expect(stdout).toMatch(/^[1-9]\d* passed, 0 failed/m);
    await expectNothingLeft();
  },
  LIMIT_MS,
);

it('freezes a busy volume for its snapshot, and grows it, with dm-crypt on the disk and without', async () => {
  await expectToWorkInUse(guest, { ...inUse(), classes: [{}, ENCRYPTED], steps: ['snapshot', 'grow'] });
  await expectNothingLeft();
});

it('exports, imports and rolls back a volume', async () => {
  await expectToWorkInUse(guest, { ...inUse(), classes: [{}], steps: ['transfer'] });
  await expectNothingLeft();
});

(CSI_SANITY ? it : it.skip)(
  'passes csi-sanity',
  async () => {
    const [endpoint, program] = [`unix://${DIR}/csi.sock`, `${DIR}/csi-sanity`];
    const serve = ['serve', '--backend', EXAMPLE, '--endpoint', endpoint, `--data-dir=${DIR}/data`, '--store=embedded'];
    const start = `node "$@" </dev/null &>${DIR}/log & echo $!`;
    const { stdout: pid } = await guest.run(['bash', '-c', start, 'bash', HAWSER, ...serve, ...settings]);
    try {
      await copyIn(CSI_SANITY, 'csi-sanity');
      await eventually(() => sh(`chmod +x ${program}; grep serving ${DIR}/log`), 180_000, 2000);
      const prefix = [join(REPO, 'test/lab/rigs/vm-lab.sh'), 'exec', guest.dir, '--'];
      const { failures, ...counts } = await runCsiSanity({
        endpoint,
        prefix,
        program,
        dir: DIR,
        size: GIB,
        mutableParameters: IO_LIMITS,
      });
      process.stderr.write(`csi-sanity: ${JSON.stringify(counts)}\n`);
      expect(failures).toBe('');
      expect(counts.passed).toBeGreaterThanOrEqual(APPLIANCE_SANITY_CHECKS);
    } catch (error) {
      process.stderr.write(`${await sh(`grep -v '"info"' ${DIR}/log | tail -40; dmesg | tail -20`)}\n`);
      throw error;
    } finally {
      await sh(`kill ${pid}; tail --pid=${pid} -f /dev/null`, { reject: false });
    }
    await expectNothingLeft();
  },
  LIMIT_MS,
);
