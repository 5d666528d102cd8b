import { truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { ChapAccount } from '@hawser/sdk';
import { Tgtd } from '../../examples/appliance/server/tgtd.js';
import { install, scratch } from './labs.js';

export type TgtLab = Awaited<ReturnType<typeof startTgt>>;

/** An iSCSI target on a free port of the host's loopback, which the guest reaches as 10.0.2.2. */
export async function startTgt() {
  await install('tgt');
  const dir = scratch();
  const { tgtd, port } = await Tgtd.start(dir, '127.0.0.1:0');
  const fileOf = (tid: number, lun: number) => join(dir, `${tid}-${lun}.img`);
  let targets = 0;
  return {
    port,
    tgtd,
    fileOf,
    /** Any initiator may log in to it. Returns its `tid`. */
    async addTarget(iqn: string, chap?: ChapAccount) {
      const tid = ++targets;
      await tgtd.admin('target', 'new', { tid, targetname: iqn });
      if (chap) {
        await tgtd.admin('account', 'new', { user: chap.username, password: chap.password });
        await tgtd.admin('account', 'bind', { tid, user: chap.username });
      }
      await tgtd.admin('target', 'bind', { tid, 'initiator-address': 'ALL' });
      return tid;
    },
    /** LUN 0 is tgtd's own. `wwn` is 32 hexadecimal digits, of which tgtd sets the first to 6. */
    async addLun(tid: number, lun: number, { size = 64 * 2 ** 20, serial = `serial${tid}x${lun}`, wwn = '' } = {}) {
      await writeFile(fileOf(tid, lun), '');
      await truncate(fileOf(tid, lun), size);
      await tgtd.admin('logicalunit', 'new', { tid, lun, 'backing-store': fileOf(tid, lun) });
      await tgtd.admin('logicalunit', 'update', { tid, lun, params: `scsi_sn=${serial}${wwn && `,scsi_id=${wwn}`}` });
    },
    async growLun(tid: number, lun: number, size: number) {
      await truncate(fileOf(tid, lun), size);
      await tgtd.reopen(tid, lun, fileOf(tid, lun));
    },
    stop: () => tgtd.stop(),
  };
}
