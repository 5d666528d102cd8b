import { type Call, z } from '@hawser/sdk';
import { abortable } from '@hawser/sdk/util';
import { failureOf } from './failures.js';
import { readToken } from './files.js';
import { type Answer, type Request, send } from './http.js';
import type { Settings } from './settings.js';

const SERVICE_ACCOUNT_TOKEN = '/var/run/secrets/kubernetes.io/serviceaccount/token';

/** How much of a token's life is used before the next login. */
const LIFE_USED = 0.8;

const login = z.object({ auth: z.object({ client_token: z.string().min(1), lease_duration: z.number() }) });

/** Sends requests with a token, which is either in a file or comes from a Kubernetes login. */
export class Session {
  private current?: { readonly token: string; readonly until: number };
  private loggingIn?: Promise<string>;

  constructor(private readonly settings: Settings) {}

  send(request: Request, call: Call): Promise<Answer> {
    const { vaultTokenFile, vaultNamespace: namespace } = this.settings;
    const sendWith = (token: string): Promise<Answer> =>
      send(this.settings, request, { token, namespace }, call.signal);
    return call.step('waiting for Vault', async () => {
      if (vaultTokenFile) return sendWith(await readToken(vaultTokenFile, 'vaultTokenFile'));
      const { current } = this;
      if (current && performance.now() < current.until) {
        const answer = await sendWith(current.token);
        // A revoked token gets the same status as a policy's denial. Either way nothing was done, so a repeat is safe.
        if (answer.status !== 403) return answer;
        if (this.current === current) this.current = undefined;
      }
      // Calls share one login, so no single call's deadline may end it.
      this.loggingIn ??= this.logIn().finally(() => (this.loggingIn = undefined));
      return sendWith(await abortable(this.loggingIn, call.signal));
    });
  }

  private async logIn(): Promise<string> {
    const { vaultAuthPath = 'kubernetes', vaultRole: role = 'csi-kubernetes' } = this.settings;
    const { vaultServiceAccountTokenFile = SERVICE_ACCOUNT_TOKEN, vaultAuthNamespace, vaultNamespace } = this.settings;
    const jwt = await readToken(vaultServiceAccountTokenFile, 'vaultServiceAccountTokenFile');
    const request: Request = { method: 'POST', path: `auth/${vaultAuthPath}/login`, body: { role, jwt } };
    const began = performance.now();
    const answer = await send(
      this.settings,
      request,
      { namespace: vaultAuthNamespace?.length ? vaultAuthNamespace : vaultNamespace },
      undefined,
    );
    const auth = answer.status === 200 ? login.safeParse(answer.body).data?.auth : undefined;
    if (!auth)
      throw failureOf(
        answer,
        `Check vaultAuthPath, and that the role "${role}" exists and admits this service account.`,
      );
    this.current = { token: auth.client_token, until: began + (auth.lease_duration || Infinity) * 1000 * LIFE_USED };
    return auth.client_token;
  }
}
