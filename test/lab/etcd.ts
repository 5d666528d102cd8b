import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { execa } from 'execa';
import { eventually, install, scratch } from './labs.js';

export type EtcdLab = Awaited<ReturnType<typeof startEtcd>>;

/** All are held until the last is chosen, so that none comes up twice. */
export async function freePorts(count: number) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(servers.map((server) => once(server, 'listening')));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}

/** A new authority, and one certificate from it that serves both etcd and its clients. */
export async function makeCertificates() {
  const dir = scratch();
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2';
  const openssl = (rest: string) => execa('openssl', `${request} ${rest}`.split(' '), { cwd: dir });
  await openssl('-subj /CN=lab -keyout ca.key -out ca.crt');
  await openssl(
    '-subj /CN=hawser -CA ca.crt -CAkey ca.key -keyout own.key -out own.crt ' +
      '-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:localhost',
  );
  return { caFile: join(dir, 'ca.crt'), certFile: join(dir, 'own.crt'), keyFile: join(dir, 'own.key') };
}

/** An etcd cluster on loopback ports, which takes only clients that have a certificate. */
export async function startEtcd(size = 1, program = 'etcd') {
  await install('etcd');
  const tls = await makeCertificates();
  const ports = await freePorts(2 * size);
  const plan = ports
    .slice(0, size)
    .map((port, n) => ({ name: `etcd${n}`, port, peer: `http://127.0.0.1:${ports[size + n]}` }));
  const cluster = plan.map(({ name, peer }) => `${name}=${peer}`).join();
  const members = plan.map(({ name, port, peer }) => {
    const url = `https://127.0.0.1:${port}`;
    const flags = Object.entries({
      name,
      'data-dir': join(scratch(), name),
      'initial-cluster': cluster,
      'listen-peer-urls': peer,
      'initial-advertise-peer-urls': peer,
      'listen-client-urls': url,
      'advertise-client-urls': url,
      'trusted-ca-file': tls.caFile,
      'cert-file': tls.certFile,
      'key-file': tls.keyFile,
      'client-cert-auth': true,
    }).map(([flag, value]) => `--${flag}=${value}`);
    const launch = () => execa(program, flags, { stdio: 'ignore', reject: false });
    let child = launch();
    const access = ['--endpoints', url, '--cacert', tls.caFile, '--cert', tls.certFile, '--key', tls.keyFile];
    const ctl = async (...args: string[]) => (await execa('etcdctl', [...access, ...args])).stdout;
    const ready = () => eventually(() => ctl('endpoint', 'health'), 30_000, 100);
    return {
      port,
      ctl,
      ready,
      get pid() {
        return child.pid;
      },
      async kill() {
        child.kill('SIGKILL');
        await child;
      },
      async start() {
        child = launch();
        await ready();
      },
    };
  });
  await Promise.all(members.map(({ ready }) => ready()));
  return {
    tls,
    members,
    endpoints: members.map(({ port }) => `127.0.0.1:${port}`),
    stop: () => Promise.all(members.map(({ kill }) => kill())),
  };
}
