import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type KubeLab, cachedProgram, install, scratch } from './labs.js';

const ADDRESS = '127.0.0.1:9090';

/** The scrape job that the Prometheus operator makes of a PodMonitor with one endpoint. */
function scrapeJob({ metadata: { namespace, name }, spec }, kubeconfig: string) {
  const { selector, podMetricsEndpoints } = spec;
  const [{ port, relabelings }] = podMetricsEndpoints;
  const meta = (label: string) => [`__meta_kubernetes_${label.replace(/\W/g, '_')}`];
  const keep = (label: string, regex: unknown) => ({ action: 'keep', source_labels: meta(label), regex });
  const copy = (label: string, target_label: string) => ({ source_labels: meta(label), target_label });
  return {
    job_name: `podMonitor/${namespace}/${name}/0`,
    kubernetes_sd_configs: [{ role: 'pod', kubeconfig_file: kubeconfig, namespaces: { names: [namespace] } }],
    relabel_configs: [
      { action: 'drop', source_labels: meta('pod_phase'), regex: 'Failed|Succeeded' },
      ...Object.entries(selector.matchLabels).map(([key, value]) => keep(`pod_label_${key}`, value)),
      ...selector.matchExpressions.map(({ key, values }) => keep(`pod_label_${key}`, values.join('|'))),
      keep('pod_container_port_name', port),
      copy('namespace', 'namespace'),
      copy('pod_container_name', 'container'),
      copy('pod_name', 'pod'),
      { target_label: 'job', replacement: `${namespace}/${name}` },
      { target_label: 'endpoint', replacement: port },
      ...relabelings.map(({ action, sourceLabels, targetLabel }) => ({
        action,
        source_labels: sourceLabels,
        target_label: targetLabel,
      })),
    ],
  };
}

/** Prometheus on the machine `cp`, with a PodMonitor's targets and a PrometheusRule's `groups`. */
export async function startPrometheus(kube: KubeLab, podMonitor, groups: object[]) {
  await install('prometheus');
  const dir = scratch();
  const config = {
    global: { scrape_interval: '3s', evaluation_interval: '3s' },
    rule_files: ['rules.json'],
    scrape_configs: [scrapeJob(podMonitor, join(kube.dir, 'pki/admin.conf'))],
  };
  writeFileSync(join(dir, 'config.json'), JSON.stringify(config));
  writeFileSync(join(dir, 'rules.json'), JSON.stringify({ groups }));
  const script = 'echo $$ >pid; exec "$@" </dev/null >/var/log/prometheus.log 2>&1';
  const program = [cachedProgram('prometheus'), '--config.file=config.json', `--web.listen-address=${ADDRESS}`];
  await kube.on('cp', ['setsid', '-f', 'sh', '-c', script, 'sh', ...program], { cwd: dir });

  const read = async (path: string) =>
    JSON.parse(
      String(
        (await kube.on('cp', ['curl', '-sS', '--noproxy', '*', '--fail-with-body', `http://${ADDRESS}/api/v1/${path}`]))
          .stdout,
      ),
    ).data;
  return {
    /** The labels of each series in the result. */
    query: async (expr: string) =>
      (await read(`query?${new URLSearchParams({ query: expr })}`)).result.map(({ metric }) => metric),
    alerts: async () => (await read('alerts')).alerts,
    stop: () => kube.on('cp', ['sh', '-c', 'kill "$(cat pid)"'], { cwd: dir }),
  };
}
