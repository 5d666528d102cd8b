import { describe, expect, it } from '@jest/globals';
import { fitsHandle, parseSettings } from '@hawser/sdk';
import { formatRef, keyOf, parseRef, requireRoomInRef, sourceOf } from '../src/refs.js';
import { parameters } from '../src/settings.js';
import { staticAddress } from '../src/statics.js';

const read = (given) => parseSettings(parameters, given, 'parameter');
const key = keyOf('one');

describe('a ref', () => {
  // Handles hold these for good.
  it.each([
    [
      'NFS-Server.default.svc.cluster.local',
      '/export/kubernetes/',
      'nfs-server.default.svc.cluster.local/export/kubernetes',
    ],
    [
      'fs-0123456789abcdef0.efs.ap-southeast-2.amazonaws.com',
      '/',
      'fs-0123456789abcdef0.efs.ap-southeast-2.amazonaws.com',
    ],
    [
      'contosostorage.file.core.windows.net',
      'contosostorage/kubernetes',
      'contosostorage.file.core.windows.net/contosostorage/kubernetes',
    ],
    ['[fd00::1]', '/My Files/_/.k8s', 'fd00::1/_TXkgRmlsZXM/_Xw/_Lms4cw'],
    ['::1', '/a', '_Ojox/a'],
  ])('finds a volume on %s:%s', (server, share, start) => {
    const address = { ...read({ server, share }), key };
    const ref = formatRef(address);
    expect([ref, fitsHandle(ref), parseRef(ref)]).toEqual([`${start}/7692c3ad3540`, true, address]);
  });

  it.each([key, `host/${key}0`, `HOST/${key}`, `host/_Li4/${key}`, `host/_YQ/${key}`, 'host/a/_/_Li4', `_LW8/${key}`])(
    'is not made of %s',
    (ref) => expect(parseRef(ref)).toBeUndefined(),
  );

  it('has room for 81 characters of server and share', () => {
    const where = (length) => ({ server: 'host', share: `/${'a'.repeat(length - 5)}` });
    requireRoomInRef(where(81));
    expect(() => requireRoomInRef(where(83))).toThrow('2 characters too long');
  });
});

describe('parameters', () => {
  it('put an IPv6 address in brackets', () => expect(sourceOf(read({ server: '::1', share: '/' }))).toBe('[::1]:/'));

  it.each([
    [{ server: '-o' }, 'server'],
    [{ server: 'host:/a' }, 'server'],
    [{ share: '/a/..' }, 'share'],
    [{ mountPermissions: '0799' }, 'octal'],
    [{ onDelete: 'retain' }, 'reclaimPolicy'],
  ])('refuse %j', (wrong, reason) => expect(() => read({ server: 'host', share: '/', ...wrong })).toThrow(reason));
});

describe('a static volume', () => {
  it('is found by its attributes, or else by a handle like those of csi-driver-nfs', () => {
    const address = staticAddress('any', { Server: 'host', share: '/a', subdir: 'b/c', other: '' });
    expect([formatRef(address), parseRef('host/a/_/b/c')]).toEqual(['host/a/_/b/c', address]);
    expect(staticAddress('host#a#b/c#pvc-1#', {})).toEqual(address);
    expect(parseRef(formatRef(staticAddress('host#/', {})))).toEqual({ server: 'host', share: '/', folder: '' });
    expect(staticAddress('any', {})).toBeUndefined();
  });

  it('cannot leave its share', () => expect(() => staticAddress('host#a#../b', {})).toThrow('out of the share'));
});
