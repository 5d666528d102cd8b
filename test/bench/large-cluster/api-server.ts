// A real API server and its etcd on loopback, with the chart's definitions and rights, and nothing else of Kubernetes.
import { randomUUID } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { Agent, request } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { Etcd3 } from 'etcd3';
import { execa } from 'execa';
import { freePorts, startEtcd } from '../../lab/etcd.js';
import { REPO, eventually, install, scratch } from '../../lab/labs.js';

export type ApiServer = Awaited<ReturnType<typeof startApiServer>>;

/** The most that etcd takes in one transaction is 128. */
const BATCH = 100;

const account = (name: string) => `system:serviceaccount:hawser:hawser-${name}`;

/** `processes` gives each of Hawser's processes its service account. Their requests go into the audit log. */
export async function startApiServer(processes: Record<string, 'controller' | 'node' | 'operator'>) {
  await install('kube', 'ceph18');
  // Debian 13's. With Debian 12's, the API server cannot answer a list from its cache, and reads the whole kind for each.
  const etcd = await startEtcd(1, join(process.env.HAWSER_LAB_CACHE!, 'ceph18/usr/bin/etcd'));
  const { caFile, certFile, keyFile } = etcd.tls;
  const dir = scratch();
  const file = (name: string, content: string) => (writeFileSync(join(dir, name), content), join(dir, name));
  const [port] = await freePorts(1);
  const tokens = Object.fromEntries(['admin', ...Object.keys(processes)].map((name) => [name, randomUUID()]));
  const users = Object.entries(processes).map(
    ([name, role]) => `${tokens[name]},${account(role)},${name},system:serviceaccounts`,
  );
  const rules = [{ level: 'Metadata', userGroups: ['system:serviceaccounts'] }];
  const policy = { apiVersion: 'audit.k8s.io/v1', kind: 'Policy', omitStages: ['RequestReceived'], rules };
  const flags = Object.entries({
    'etcd-servers': `https://${etcd.endpoints[0]}`,
    'etcd-cafile': caFile,
    'etcd-certfile': certFile,
    'etcd-keyfile': keyFile,
    'bind-address': '127.0.0.1',
    'advertise-address': '127.0.0.1',
    'endpoint-reconciler-type': 'none',
    'secure-port': port,
    'tls-cert-file': certFile,
    'tls-private-key-file': keyFile,
    'service-cluster-ip-range': '10.96.0.0/24',
    'service-account-issuer': 'https://kubernetes.default.svc',
    'service-account-key-file': certFile,
    'service-account-signing-key-file': keyFile,
    'allow-privileged': true,
    'authorization-mode': 'RBAC',
    'token-auth-file': file('tokens', [`${tokens.admin},admin,admin,system:masters`, ...users].join('\n')),
    'audit-policy-file': file('policy', JSON.stringify(policy)),
    'audit-log-path': join(dir, 'audit'),
  }).map(([flag, value]) => `--${flag}=${value}`);
  // It has two cores for what usually has many more, so it trades memory for time.
  const env = { GOGC: '200' };
  const server = execa('kube-apiserver', flags, {
    stderr: { file: join(dir, 'log') },
    buffer: false,
    reject: false,
    env,
  });

  const agent = new Agent({ keepAlive: true, timeout: 30_000, ca: readFileSync(caFile) });
  /** A request as the administrator. The API server takes the name of a field's manager from the user agent. */
  const send = (method: string, path: string, body?: object, manager = 'benchmark') =>
    new Promise<string>((resolve, reject) => {
      const type = method === 'PATCH' ? 'application/merge-patch+json' : 'application/json';
      const headers = { authorization: `Bearer ${tokens.admin}`, 'content-type': type, 'user-agent': manager };
      request({ host: '127.0.0.1', port, method, path, headers, agent }, (response) => {
        const refuse = (answer: string) => reject(new Error(`${method} ${path}: ${answer}`));
        text(response).then(response.statusCode! < 300 ? resolve : refuse, reject);
      })
        .on('error', (cause) => reject(new Error(`${method} ${path} failed.`, { cause })))
        .end(body && JSON.stringify(body));
    });
  const kubeconfigOf = (name: string) =>
    file(
      `${name}.kubeconfig`,
      JSON.stringify({
        'current-context': 'lab',
        clusters: [{ name: 'lab', cluster: { server: `https://127.0.0.1:${port}`, 'certificate-authority': caFile } }],
        users: [{ name: 'lab', user: { token: tokens[name] } }],
        contexts: [{ name: 'lab', context: { cluster: 'lab', user: 'lab', namespace: 'hawser' } }],
      }),
    );
  const kubectl = (args: string[], input = '') =>
    execa('kubectl', [`--kubeconfig=${kubeconfigOf('admin')}`, `--cache-dir=${dir}`, ...args], { input });

  const ended = server.then(() => Promise.reject(new Error('It has ended.')));
  await Promise.race([eventually(() => send('GET', '/readyz')), ended]).catch((cause) => {
    throw new Error(`The API server did not start:\n${readFileSync(join(dir, 'log'), 'utf8').slice(-2000)}`, { cause });
  });
  const chart = ['template', 'hawser', join(REPO, 'deploy/chart'), '--namespace=hawser', '--set=createNamespace=true'];
  const parts = ['namespaces', 'controller-rights', 'node-rights', 'operator-rights'];
  const rights = await execa('helm', [...chart, ...parts.map((name) => `--show-only=templates/${name}.yaml`)]);
  await kubectl(['create', '--validate=false', '-f', join(REPO, 'deploy/chart/crds'), '-f', '-'], rights.stdout);
  await eventually(() => kubectl(['wait', '--for=condition=Established', 'crd', '--all']));

  const [rootCertificate, certChain, privateKey] = [caFile, certFile, keyFile].map((path) => readFileSync(path));
  const storage = new Etcd3({
    hosts: `https://${etcd.endpoints[0]}`,
    credentials: { rootCertificate, certChain, privateKey },
  });

  return {
    kubeconfigOf,
    send,
    json: async (...call: Parameters<typeof send>) => JSON.parse(await send(...call)),

    /** Writes objects straight into etcd, which takes seconds where the API would take many minutes. It reads JSON there too. */
    async plant(objects: Iterable<readonly [path: string, json: string]>) {
      const all = [...objects];
      for (let at = 0; at < all.length; at += BATCH) {
        const success = all.slice(at, at + BATCH).map(([path, json]) => ({
          request_put: { key: Buffer.from(`/registry/${path}`), value: Buffer.from(json) },
        }));
        await storage.kv.txn({ success });
      }
    },

    /** The requests of Hawser's processes that came in between two times. */
    requests: (from: Date, to: Date) =>
      readFileSync(join(dir, 'audit'), 'utf8')
        .split('\n')
        .slice(0, -1)
        .map((line) => JSON.parse(line))
        // A watch is logged when it starts, and again when it ends.
        .filter(({ verb, stage }) => stage === (verb === 'watch' ? 'ResponseStarted' : 'ResponseComplete'))
        .filter(({ requestReceivedTimestamp: at }) => new Date(at) >= from && new Date(at) < to)
        .map(({ user, verb, objectRef }) => ({ process: user.uid, what: `${verb} ${objectRef?.resource}` })),

    async stop() {
      storage.close();
      agent.destroy();
      server.kill('SIGKILL');
      await Promise.all([server, etcd.stop()]);
    },
  };
}
