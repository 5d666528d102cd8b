import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { CommandFailed, HawserError, backgroundCall, createLogger } from '@hawser/sdk';
import { afterAll, describe, expect, it } from '@jest/globals';
import { CephDiagnostics } from '../src/diagnostics.js';
import { KernelCephFs } from '../src/node/cephfs-kernel.js';
import { KernelRbd } from '../src/node/krbd.js';
import { MounterRegistry } from '../src/node/mounter-registry.js';

const call = backgroundCall(createLogger('silent'), new AbortController().signal);
const dir = mkdtempSync(join(tmpdir(), 'hawser-ceph-'));
afterAll(() => rmSync(dir, { recursive: true }));

describe('the set-up', () => {
  const MODULES = ['rbd', 'nbd', 'loop', 'ceph', 'fuse'];

  async function failures(role: string, present: string[], settings = {}) {
    const config = { user: 'admin', ...settings };
    const mounters = MODULES.map((name) => ({
      missingRequirement: async () => (present.includes(name) ? undefined : `the kernel module ${name}`),
    }));
    const diagnostics = new CephDiagnostics({ role }, undefined, config, new MounterRegistry(config, ...mounters));
    return (await diagnostics.checkSetup(call)).filter(({ status }) => status === 'failure');
  }

  it.each(MODULES)('is fine with no key of its own, and only the module %s', async (name) => {
    expect(await failures('node', [name], { secretDir: join(dir, 'none') })).toEqual([]);
  });

  it('fails on a node that can attach nothing, and names each module', async () => {
    expect(await failures('controller', [])).toEqual([]);
    const [{ detail, remedy }] = await failures('node', []);
    for (const name of MODULES) expect(detail).toContain(`needs the kernel module ${name}`);
    expect(remedy).toMatch(/^Install/);
    expect(await failures('node', ['fuse', 'loop'], { mounter: 'krbd', cephfsMounter: 'kernel' })).toHaveLength(1);
  });

  it('fails on a Secret whose key is none', async () => {
    writeFileSync(join(dir, 'userID'), 'hawser');
    writeFileSync(join(dir, 'userKey'), 'hunter2');
    expect(await failures('controller', [], { secretDir: dir })).toMatchObject([
      { detail: expect.stringContaining('is not a Ceph key'), remedy: 'Use what `ceph auth get-key` prints.' },
    ]);
  });
});

describe('a key that the kernel will not take', () => {
  const connectionWith = (type: number) => ({
    fsid: 'none',
    login: { user: 'a' },
    key: () => Buffer.from([type, 0]).toString('base64'),
    query: async () => ({ mons: [{ public_addrs: { addrvec: [{ type: 'v1', addr: 'mon' }] } }] }),
  });
  const request = { dir: { write() {}, withConfig: (_, work) => work('conf') }, settings: {}, options: [] };

  it('is named by krbd', async () => {
    const map = (type: number, stderr: string) =>
      new KernelRbd({ run: () => Promise.reject(new CommandFailed('rbd', { exitCode: 1, stdout: '', stderr })) }).map(
        { id: '1', name: 'data', pool: { id: 1, connection: connectionWith(type), path: String } },
        request,
        call,
      );
    const refusal = "rbd: failed to add secret 'client.a' to kernel";
    await expect(map(2, refusal)).rejects.toThrow(/type aes256k.*Linux 7.0.*"mounter: rbd-nbd"/);
    await expect(map(1, refusal)).rejects.toThrow(/^rbd failed/);
    await expect(map(2, 'rbd: sysfs write failed')).rejects.toThrow(/^rbd failed/);
  });

  it('is named by the CephFS client', async () => {
    const mount = (type: number, code: string) =>
      new KernelCephFs(undefined, {
        mount: () => Promise.reject(new HawserError('Internal', 'Mounting failed.', { cause: { code } })),
      }).mount({ connection: connectionWith(type), filesystem: 'files', path: '/a' }, request, call);
    for (const code of ['errno 524', 'EINVAL'])
      await expect(mount(2, code)).rejects.toThrow(/type aes256k.*"mounter: fuse"/);
    await expect(mount(1, 'EINVAL')).rejects.toThrow(/^Mounting failed/);
    await expect(mount(2, 'ETIMEDOUT')).rejects.toThrow(/^Mounting failed/);
  });
});
