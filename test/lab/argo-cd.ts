import { dirname } from 'node:path';
import { type KubeLab, cachedProgram, install, scratch } from './labs.js';
import { standInCrd } from './stand-in-crd.js';

const [group, version, namespace] = ['argoproj.io', 'v1alpha1', 'argocd'];

/** Argo CD's controller, its repository server and their Redis, on the machine `cp`. They end with it. */
export async function startArgoCd(kube: KubeLab) {
  await install('argocd');
  const kinds = ['Application', 'AppProject'];
  await kube.apply(
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace } },
    ...kinds.map((kind) => standInCrd({ kind, plural: `${kind.toLowerCase()}s`, scope: 'Namespaced', group, version })),
  );
  await kube.kubectl('wait', '--for=condition=Established', 'crds', '--all');
  const own = (name: string) => ({ name, namespace, labels: { 'app.kubernetes.io/part-of': 'argocd' } });
  const anything = {
    sourceRepos: ['*'],
    destinations: [{ server: '*', namespace: '*' }],
    clusterResourceWhitelist: [{ group: '*', kind: '*' }],
  };
  await kube.apply(
    { apiVersion: 'v1', kind: 'ConfigMap', metadata: own('argocd-cm') },
    { apiVersion: 'v1', kind: 'Secret', metadata: own('argocd-secret'), stringData: { 'server.secretkey': 'lab' } },
    { apiVersion: `${group}/${version}`, kind: 'AppProject', metadata: own('default'), spec: anything },
  );

  const cwd = scratch();
  const env = {
    PATH: `${dirname(cachedProgram('helm'))}:${process.env.PATH}`,
    TMPDIR: cwd,
    ARGOCD_ASK_PASS_SOCK: `${cwd}/ask-pass.sock`,
    ARGOCD_PLUGINSOCKFILEPATH: cwd,
    ARGOCD_GPG_ENABLED: 'false',
    ARGOCD_FAKE_IN_CLUSTER: 'true',
    REDIS_SERVER: '127.0.0.1:6379',
  };
  const start = (name: string, ...command: string[]) => {
    const script = 'exec "$@" </dev/null >"/var/log/$0.log" 2>&1';
    return kube.on('cp', ['setsid', '-f', 'sh', '-c', script, name, ...command], {
      cwd,
      env: { ...env, ARGOCD_BINARY_NAME: name },
    });
  };
  const program = cachedProgram('argocd');
  await start('redis', 'redis-server', '--bind', '127.0.0.1', '--save', '');
  await start('argocd-repo-server', program, '--address=127.0.0.1');
  await start(
    'argocd-application-controller',
    program,
    `--namespace=${namespace}`,
    '--repo-server=127.0.0.1:8081',
    '--persist-resource-health',
  );
  return {
    report: async () => (await kube.on('cp', ['sh', '-c', 'tail -n 15 /var/log/argocd-*.log | cut -c-600'])).stdout,
  };
}
