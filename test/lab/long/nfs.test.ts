// The nfs back end against the kernel's NFS server, in the guest. What needs no NFS is in packages/backend-nfs/test.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { status } from '@grpc/grpc-js';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { execa } from 'execa';
import { CSI_SANITY, runCsiSanity } from '../csi-sanity.js';
import { expectToWorkInUse } from '../in-use.js';
import { type GuestLab, HAWSER, LAB_START_MS, REPO, eventually, scratch, startGuest } from '../labs.js';
import { type NfsServer, startNfsServer } from '../nfs-server.js';

const DIR = `/var/lib/nfs-test-${process.pid}`;
const SOCKET = `${DIR}/csi.sock`;
const KIT_MS = 60 * 60_000;

/** Those of csi-sanity's checks that need no snapshots, clones or expansion. */
const SANITY_CHECKS = 58;

let guest: GuestLab;
let server: NfsServer;
let client: ReturnType<typeof connect>;

const sh = async (script: string) => (await guest.run(['bash', '-ec', script])).stdout;
const classOf = (more = {}) => ({ server: '127.0.0.1', share: server.share, ...more });
const remove = (volumeId: string) => client.controller.deleteVolume({ volumeId });
const unmount = (path: string) => client.admin.unmount({ path });
const ownMounts = () => sh(`grep ' ${DIR}/' /proc/self/mountinfo || true`);

async function create(name: string, parameters = {}) {
  const volumeCapabilities = [{ accessMode: { mode: Mode.MULTI_NODE_MULTI_WRITER }, mount: {} }];
  return (await client.controller.createVolume({ name, parameters: classOf(parameters), volumeCapabilities })).volume!
    .volumeId;
}

async function mount(handle: string, request = {}) {
  const path = `${DIR}/pods/${Math.random().toString(36).slice(2)}`;
  await client.admin.mount({ handle, path, ...request });
  return path;
}

async function serve() {
  const flags = `--backend nfs --store embedded --endpoint unix://${SOCKET} --data-dir ${DIR}/data`;
  await sh(`mkdir -p ${DIR}; node ${HAWSER} serve ${flags} </dev/null &>>${DIR}/log & echo $! >${DIR}/pid`);
  await eventually(() => client.identity.probe(), 180_000, 1000);
}

const kill = (signal: string) =>
  sh(`pid=$(<${DIR}/pid); kill -${signal} $pid; while [[ -e /proc/$pid/exe ]]; do sleep 0.2; done`);

beforeAll(async () => {
  guest = await startGuest();
  server = await startNfsServer(guest);
  const socket = join(scratch(), 'csi.sock');
  await execa('ssh', [
    '-F',
    '/dev/null',
    '-S',
    join(guest.dir, 'ssh'),
    '-O',
    'forward',
    '-L',
    `${socket}:${SOCKET}`,
    'root@lab',
  ]);
  client = connect(`unix://${socket}`);
  await serve();
}, LAB_START_MS);

afterAll(async () => {
  client?.close();
  try {
    await kill('TERM');
    process.stderr.write(`${await sh(`grep -Ei 'warn|error' ${DIR}/log | cut -c-500 | tail -40`)}\n`);
    expect(await ownMounts()).toBe('');
    await sh(`rm -rf --one-file-system ${DIR}`);
  } finally {
    await server?.stop();
    await guest?.stop();
  }
});

describe('guards', () => {
  it.each(['4.2', '3'])('keeps the volumes of one share apart, over NFS %s', async (version) => {
    const mountFlags = [`nfsvers=${version}`, 'nolock', 'noexec'];
    const folder = `apart-${version}`;
    const outer = await create(`outer-${version}`, { subDir: folder, mountPermissions: '0770' });
    const inner = await create(`inner-${version}`, { subDir: `${folder}/inner` });
    const [writer, reader] = [await mount(outer, { mountFlags }), await mount(inner, { mountFlags, readOnly: true })];
    expect(await sh(`findmnt -no OPTIONS ${writer}`)).toMatch(new RegExp(`noexec.*vers=${version},.*hard`));
    expect(await sh(`echo data >${writer}/inner/file; cat ${reader}/file; stat -c %a ${writer}`)).toBe('data\n770');
    await expect(sh(`touch ${reader}/other`)).rejects.toThrow('Read-only');
    await expect(remove(outer)).rejects.toMatchObject({ code: status.FAILED_PRECONDITION });

    await unmount(writer);
    await remove(outer);
    expect(await sh(`cat ${reader}/file`)).toBe('data');
    await unmount(reader);
    await remove(inner);
    await sh(`test ! -e ${server.share}/${folder}`);
  });

  it('mounts a static folder and a whole share, and deletes neither', async () => {
    await sh(`mkdir '${server.share}/my files'; echo old >'${server.share}/my files/file'`);
    const folder = await mount('by-hand', { attributes: classOf({ subDir: 'my files' }) });
    const whole = await mount(`127.0.0.1#${server.share}`);
    await remove('by-hand');
    expect(await sh(`cat ${folder}/file '${whole}/my files/file'`)).toBe('old\nold');
    await Promise.all([unmount(folder), unmount(whole)]);
    const missing = mount('missing', { attributes: classOf({ subDir: 'missing' }) });
    await expect(missing).rejects.toMatchObject({ code: status.NOT_FOUND });
  });

  it('neither mounts nor deletes through a link that replaced a part of the path', async () => {
    const handle = await create('linked', { subDir: 'linked/folder' });
    await sh(`cd ${server.share}; mkdir -p victim/folder; touch victim/folder/file; rm -r linked; ln -s victim linked`);
    await expect(mount(handle)).rejects.toThrow('follows no link');
    await expect(create('through', { subDir: 'linked/new' })).rejects.toThrow('follows no link');
    await remove(handle);
    expect(await sh(`cd ${server.share}/victim; find . -mindepth 1`)).toBe('./folder\n./folder/file');
  });

  it("deletes nothing on another of the server's filesystems", async () => {
    const handle = await create('crossing');
    const [disk, image] = [`${server.share}/crossing/disk`, `${DIR}/disk.img`];
    const onServer = (script: string) => sh(`nsenter --target ${server.pid} --mount sh -ec '${script}'`);
    await onServer(`mkfs.ext4 -q ${image} 8M; mkdir ${disk}; mount -o loop ${image} ${disk}; touch ${disk}/file`);
    try {
      await expect(remove(handle)).rejects.toThrow('crossing/disk on');
      await onServer(`test -e ${disk}/file`);
    } finally {
      await onServer(`exportfs -f; umount --lazy ${disk}`);
    }
    await remove(handle);
    await sh(`test ! -e ${server.share}/crossing`);
  });

  it('works where root is squashed, and names a share that is not exported', async () => {
    const handle = await create('squashed', { share: `${server.share}-squashed` });
    const path = await mount(handle);
    await sh(`mkdir ${path}/closed; touch ${path}/closed/file; chmod 500 ${path}/closed`);
    await unmount(path);
    await remove(handle);
    expect(await sh(`ls ${server.share}-squashed`)).toBe('');
    await expect(create('nowhere', { share: '/nowhere' })).rejects.toThrow('127.0.0.1:/nowhere cannot be mounted');
  });

  it('is not detached while a container with a copy of the mount can still write', async () => {
    const handle = await create('copied');
    const path = await mount(handle);
    const container = guest.run(['unshare', '--mount', 'sh', '-c', `cd ${path} && echo && cat`]);
    await new Promise((resolve) => container.stdout.once('data', resolve));
    try {
      await expect(unmount(path)).rejects.toThrow('still has it open');
      await expect(remove(handle)).rejects.toMatchObject({ code: status.FAILED_PRECONDITION });
    } finally {
      container.stdin.end();
      await container;
    }
    await eventually(() => remove(handle), 120_000, 2000);
  });
});

describe('protocols', () => {
  it.each(['4.2', '3'])('serves a volume over IPv6 and NFS %s', async (version) => {
    const handle = await create(`six-${version}`, { server: '[::1]', subDir: `six-${version}` });
    const path = await mount(handle, { mountFlags: [`nfsvers=${version}`, 'nolock'] });
    expect(await sh(`findmnt -no OPTIONS ${path}`)).toMatch(new RegExp(`vers=${version},.*proto=tcp6`));
    expect(await sh(`echo data >${path}/file; cat ${server.share}/six-${version}/file`)).toBe('data');
    const { volumeCondition } = await client.node.nodeGetVolumeStats({ volumeId: handle, volumePath: path });
    expect(volumeCondition?.abnormal).toBe(false);
    await unmount(path);
    await remove(handle);
    await sh(`test ! -e ${server.share}/six-${version}`);
  });

  it("takes NFS 3's locks on the server", async () => {
    const mountFlags = ['nfsvers=3'];
    const handles = [await create('lock-a', { subDir: 'locks' }), await create('lock-b', { subDir: 'locks' })];
    // mount.nfs starts rpc.statd.
    const [one, other] = [await mount(handles[0], { mountFlags }), await mount(handles[1], { mountFlags })];
    // The two have a superblock each, so only the server can tell one of the other's lock.
    const tryOther = `flock --nonblock ${other}/file echo taken || echo refused`;
    expect(await sh(`flock ${one}/file sh -c '${tryOther}'; ${tryOther}`)).toBe('refused\ntaken');
    for (const path of [one, other]) await unmount(path);
    for (const handle of handles) await remove(handle);
  });
});

it('exports a volume and imports it', () =>
  expectToWorkInUse(guest, { module: '@hawser/backend-nfs', classes: [classOf()], steps: ['transfer'] }));

describe('a dead server', () => {
  const ADDRESS = '10.79.0.2';
  let far: NfsServer;
  const farClass = () => ({ server: ADDRESS, share: far.share });
  /** Packets go to a network card that is not there, so nothing answers and nothing refuses. */
  const die = () => sh(`ip neigh replace ${ADDRESS} lladdr 02:00:00:00:00:01 dev ${far.name} nud permanent`);
  const revive = () => sh(`ip neigh flush dev ${far.name} nud all`);

  beforeAll(async () => {
    far = await startNfsServer(guest, { apart: true });
    await sh(`modprobe veth; ip link add ${far.name} type veth peer far netns ${far.pid}
      ip address add 10.79.0.1/30 dev ${far.name}; ip link set ${far.name} up
      nsenter --target ${far.pid} --net sh -ec 'ip address add ${ADDRESS}/30 dev far; ip link set far up'`);
  });

  afterAll(() => far?.stop());

  it('holds up no other volume, blocks no thread, lets idle volumes go, and loses no write', async () => {
    const handles = [await create('idle', farClass()), await create('busy', farClass())];
    const [idle, busy] = [await mount(handles[0]), await mount(handles[1])];
    await sh(`echo before >${idle}/file`);
    const writer = guest.run(['sh', '-c', `exec 3>${busy}/file; echo; read line; echo late >&3; exec 3>&-`]);
    await new Promise((resolve) => writer.stdout.once('data', resolve));
    await die();
    try {
      writer.stdin.end('\n');
      const doomed = Promise.allSettled([...'abcdefgh'].map((name) => create(`doomed-${name}`, farClass())));
      const near = await create('near');
      await unmount(await mount(near));
      await remove(near);
      expect(await doomed).toMatchObject(Array(8).fill({ reason: { code: status.UNAVAILABLE } }));
      await expect(remove(handles[0])).rejects.toThrow('does not answer');

      const { volumeCondition } = await client.node.nodeGetVolumeStats({ volumeId: handles[0], volumePath: idle });
      expect(volumeCondition).toMatchObject({ abnormal: true, message: expect.stringContaining('does not answer') });
      await expect(mount(handles[0])).rejects.toMatchObject({ code: status.UNAVAILABLE });
      await eventually(() => unmount(idle), 60_000, 1000);
      await expect(unmount(busy)).rejects.toThrow('is busy');
      expect(await sh(`cat /proc/$(<${DIR}/pid)/task/*/stack`)).not.toMatch(/nfs|rpc_wait/);
      // The other volume's own mount, and its pod's.
      expect((await ownMounts()).split('\n')).toHaveLength(2);
    } finally {
      await revive();
      await writer;
    }
    expect(await sh(`cat ${far.share}/busy/file`)).toBe('late');
    await eventually(() => unmount(busy));
    for (const handle of handles) await eventually(() => remove(handle));
  });

  it('lets its last volume go after the driver was killed', async () => {
    const handle = await create('last', farClass());
    const path = await mount(handle);
    await sh(`echo data >${path}/file`);
    await die();
    try {
      await kill('KILL');
      await serve();
      await unmount(path);
      expect(await ownMounts()).toBe('');
      const near = await create('afterwards');
      await remove(near);
    } finally {
      await revive();
    }
    await eventually(() => remove(handle), 120_000, 1000);
  });
});

describe('conformance', () => {
  (CSI_SANITY ? it : it.skip)(
    'passes csi-sanity',
    async () => {
      const program = `${DIR}/csi-sanity`;
      await guest.run(['sh', '-c', `cat >${program}; chmod +x ${program}`], { input: readFileSync(CSI_SANITY!) });
      const { failures, ...counts } = await runCsiSanity({
        endpoint: `unix://${SOCKET}`,
        parameters: classOf(),
        prefix: [join(REPO, 'test/lab/rigs/vm-lab.sh'), 'exec', guest.dir, '--'],
        dir: DIR,
        program,
      });
      process.stderr.write(`csi-sanity: ${JSON.stringify(counts)}\n`);
      expect(failures).toBe('');
      expect(counts.passed).toBeGreaterThanOrEqual(SANITY_CHECKS);
    },
    KIT_MS,
  );

  it(
    'passes the kit',
    async () => {
      const share = `${server.share}/kit`;
      await sh(`mkdir ${share}`);
      const flags = ['--parameter', 'server=127.0.0.1', '--parameter', `share=${share}`];
      for (const one of ['server=127.0.0.1', `share=${share}`, 'subDir={name}']) flags.push('--static-attribute', one);
      // Under emulation, each kill takes a quarter of a minute.
      flags.push('--max-kills', '4', '--page-size', '2');
      const { stdout } = await guest.run(['node', HAWSER, 'conformance', 'nfs', ...flags]);
      process.stderr.write(`${stdout}\n`);
      expect(stdout).toContain('ok   static/resolve');
      for (const id of ['create', 'delete', 'mount', 'unmount']) expect(stdout).toContain(`ok   interrupt/${id}`);
      expect(await sh(`cd ${share}; find . -mindepth 1 ! -path ./.hawser ! -regex './.hawser/[a-z]*'`)).toBe('');
    },
    KIT_MS,
  );
});
