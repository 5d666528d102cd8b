import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { CSI_SANITY, IO_LIMITS, SANITY_CHECKS, runCsiSanity } from '../../csi-sanity.js';
import { HAWSER } from '../../labs.js';
import { GUEST_ENDPOINT, type ZfsGuest } from '../../zfs-guest.js';

/** Under emulation, the whole kit and csi-sanity take longer than CI has. `ZFS_CHECKS` names other checks, or `all`. */
const CHECKS = process.env.ZFS_CHECKS ?? 'attach/repeat,snapshot/create,fence/writer';
const LIMIT_MS = 60 * 60_000;

const SKIPS = {
  zfs: 'grant,attach/read-only,attach/busy,fence/filesystem',
  ext4: 'grant',
};

const COMPRESSION = ['--mutable-parameter=compression=gzip', '--read-parameter=zfs get -Hpo value "$PARAMETER" "$REF"'];

/** The kit's flags for the group `modify`. */
export const MODIFICATION = {
  zfs: [...COMPRESSION, '--mutable-parameter=recordsize=16k'],
  ext4: [...COMPRESSION, '--unsuitable-parameter=recordsize=16k'],
};

export function conformanceTests(lab: ZfsGuest) {
  it(
    'passes the conformance kit, with datasets and with zvols',
    async () => {
      const check = async (fstype: keyof typeof SKIPS) => {
        // A quota makes the parent a pool of its own, whose space the other run does not disturb.
        const parent = `tank/kit-${fstype}`;
        await lab.sh(`zfs create -o quota=2G ${parent}`);
        const only = CHECKS === 'all' ? [] : ['--only', CHECKS];
        const flags = [
          '--parameter',
          `poolname=${parent}`,
          '--static-attribute=dataset={ref}',
          ...MODIFICATION[fstype],
          '--fs-type',
          fstype,
          '--expected-skips',
          SKIPS[fstype],
          ...only,
        ];
        const { stdout } = await lab.run(['node', HAWSER, 'conformance', 'zfs', ...flags]);
        process.stderr.write(`${fstype}:\n${stdout}\n`);
        expect(await lab.below(parent)).toEqual([]);
        await lab.sh(`zfs destroy ${parent}`);
      };
      await Promise.all([check('zfs'), check('ext4')]);
    },
    LIMIT_MS,
  );

  (CSI_SANITY && CHECKS === 'all' ? it : it.skip).each([
    ['datasets', 'zfs'],
    ['zvols', 'ext4'],
  ] as const)(
    'passes csi-sanity with %s',
    async (_what, fstype) => {
      const poolname = `tank/sanity-${fstype}`;
      const program = '/usr/local/bin/csi-sanity';
      await lab.sh(`zfs create ${poolname}`);
      await lab
        .sh(`test -x ${program}`)
        .catch(() => lab.sh(`cat >${program}; chmod +x ${program}`, { input: readFileSync(CSI_SANITY!) }));
      const { failures, ...counts } = await runCsiSanity({
        endpoint: GUEST_ENDPOINT,
        parameters: { poolname, fstype },
        mutableParameters: fstype === 'zfs' ? { compression: 'lz4' } : IO_LIMITS,
        prefix: lab.prefix,
        dir: '/mnt',
        program,
      });
      process.stderr.write(`csi-sanity, ${fstype}: ${JSON.stringify(counts)}\n`);
      expect(failures).toBe('');
      expect(counts.passed).toBeGreaterThanOrEqual(SANITY_CHECKS);
      expect(await lab.below(poolname)).toEqual([]);
    },
    LIMIT_MS,
  );
}
