# An example for ingress-nginx. Put in your host name, here and as `public_url` in common.yaml.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: aloft
  namespace: aloft
  annotations:
    # Logs, uploads and tunnels are long streams.
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "86400"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "86400"
spec:
  ingressClassName: nginx
  tls:
    - { hosts: [aloft.example.com], secretName: aloft-tls }
  rules:
    - host: aloft.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: aloft, port: { name: http } }
