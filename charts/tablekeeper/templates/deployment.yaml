apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tablekeeper.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels:
      {{- include "tablekeeper.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tablekeeper.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tablekeeper.serviceAccount" . }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tablekeeper
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --listen=:8080
            - --installation={{ .Values.installation }}
            - --lease={{ include "tablekeeper.name" . }}
            - --lease-duration={{ .Values.leaseDuration }}
            - --log-format={{ .Values.log.format }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            - name: RUST_LOG
              value: tablekeeper={{ .Values.log.level }}
          ports:
            - {name: http, containerPort: 8080, protocol: TCP}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "tablekeeper.selector" . | nindent 20 }}
        {{- end }}
      {{- $optional := dict "imagePullSecrets" .Values.image.pullSecrets "priorityClassName" .Values.priorityClassName "nodeSelector" .Values.nodeSelector "tolerations" .Values.tolerations }}
      {{- range $field, $value := $optional }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
