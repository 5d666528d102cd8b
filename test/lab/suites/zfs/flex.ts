import { it } from '@jest/globals';
import { checkFlexCalls, flexDriver } from '../../flex-calls.js';
import { GUEST_FLEX_DIR, MIB, type ZfsGuest } from '../../zfs-guest.js';

export function flexTests(lab: ZfsGuest) {
  it.each(['zfs', 'ext4'])("answers kubelet's calls for a volume with %s", async (fstype) => {
    const handle = await lab.create(`flex-${fstype}`, { poolname: 'tank', fstype }, { size: 32 * MIB });
    await checkFlexCalls(flexDriver(lab.run, 'zfs', GUEST_FLEX_DIR, '/var/lib/kubelet'), handle, 32 * MIB);
    await lab.remove(handle);
  });
}
