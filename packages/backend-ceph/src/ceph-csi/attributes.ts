// A PersistentVolume's attributes cannot be edited. So where Hawser would have a class corrected, it makes do.
import type { Access, Attributes, Logger } from '@hawser/sdk';
import { allowedOptions } from '../node/parameter-options.js';

/** Only a FUSE client of CephFS can be fenced safely. A volume that asks for the kernel's is still refused. */
export function withFenceableMounter(attributes: Attributes): Attributes {
  return attributes.mounter ? attributes : { ...attributes, mounter: 'fuse', tryOtherMounters: 'false' };
}

/** Leaves out, with a warning, the options that a class may not have. */
export function accessToTakenOver(access: Access, storage: 'rbd' | 'cephfs', log: Logger): Access {
  const choosesFuse = storage === 'cephfs' && access.failover === 'auto';
  const attributes = { ...(choosesFuse ? withFenceableMounter(access.attributes) : access.attributes) };
  for (const key of ['mapOptions', 'kernelMountOptions', 'fuseMountOptions']) {
    const allowed = attributes[key]?.split(';').map((part) => {
      const [, mounter = '', list = ''] = /^\s*((?:krbd|nbd):)?(.*)$/s.exec(part) ?? [];
      return mounter + allowedOptions(list, `the volume's "${key}"`, log).join(',');
    });
    if (allowed) attributes[key] = allowed.join(';');
  }
  return { ...access, attributes };
}
