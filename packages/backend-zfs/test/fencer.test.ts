import { expect, it } from '@jest/globals';
import { ZfsFencer } from '../src/fencer.js';

const REMOUNT =
  "cannot set mount attributes for 'tank/v': mount failed property may be set but unable to remount filesystem";

/** Fences a dataset on which `zfs set readonly=on` fails, and leaves that property with this value. */
function fence(failure: string, readonly: string) {
  const zfs = {
    volume: async () => ({ isZvol: false, own: () => 'off', text: () => readonly }),
    set: () => Promise.reject(new Error(failure)),
  };
  return new ZfsFencer(zfs).fence('tank/v');
}

it('has fenced a dataset whose mounts could not be changed, if its property is set', async () => {
  await expect(fence(REMOUNT, 'on')).resolves.toBeUndefined();
  await expect(fence(REMOUNT, 'off')).rejects.toThrow(REMOUNT);
});

it('passes any other failure on', () => expect(fence('out of space', 'on')).rejects.toThrow('out of space'));
