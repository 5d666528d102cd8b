import { expect, it } from '@jest/globals';
import type { ZfsGuest } from '../../zfs-guest.js';

export function transferTests(lab: ZfsGuest, fsTypes: string[]) {
  it.each(fsTypes)('rolls a volume with %s back, unless a later snapshot or a clone would be lost', async (fstype) => {
    const [name, parameters] = [`rewound-${fstype}`, { poolname: 'tank', fstype }];
    const handle = await lab.create(name, parameters);
    const snapshot = await lab.mounted({ handle }, async (path) => {
      await lab.sh(`echo early >${path}/f; sync -f ${path}`);
      const taken = await lab.snapshot(name, handle);
      await lab.sh(`echo late >${path}/f`);
      return taken;
    });
    await lab.sh(`zfs snapshot tank/${name}@backup`);
    const clone = await lab.create(`${name}-clone`, parameters, { volume: handle });
    await expect(lab.admin.rollBackVolume({ handle, snapshot })).rejects.toThrow(
      `the clone tank/${name}-clone, the snapshot tank/${name}@backup. Delete those first`,
    );

    await lab.remove(clone);
    await lab.sh(`zfs destroy tank/${name}@backup`);
    await lab.admin.rollBackVolume({ handle, snapshot });
    expect(await lab.mounted({ handle }, (path) => lab.sh(`cat ${path}/f`))).toBe('early');
  });
}
