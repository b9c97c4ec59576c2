<configuration>
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <encoder>
      <pattern>%level %logger %message%n</pattern>
    </encoder>
  </appender>
  <logger name="shop" level="DEBUG" />
  <!-- The server's own start-up lines vary by version, so the driver could not count them. -->
  <root level="ERROR">
    <appender-ref ref="console" />
  </root>
</configuration>
